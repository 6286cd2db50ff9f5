#pragma once

#include <memory>
#include <string>
#include <vector>

#include "weft/base/function_ref.h"
#include "weft/io/json.h"

struct sqlite3;

namespace weft::bench {

// A connection, which waits for other writers. Every failure throws an Error that names the file.
class Sqlite {
 public:
  explicit Sqlite(std::string path);

  // Runs one statement with its `?` bound, and gives each row as an object without its nulls.
  std::vector<Json> run(const std::string& sql, const std::vector<Json>& values = {}) const;
  // All of it happens, or none, and no other writer comes between.
  void transaction(FunctionRef<void()> work) const;

 private:
  void check(int status) const;

  std::string path_;
  std::shared_ptr<sqlite3> connection_;
};

}  // namespace weft::bench
