#pragma once

#include <gtest/gtest.h>

#include <string>
#include <string_view>
#include <vector>

#include "weft/io/json.h"
#include "weft/io/paths.h"

namespace weft::testing {

class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  ~TempDir();

  std::string path(std::string_view name = "") const { return join_path(root_, name); }
  // Returns the file's path.
  std::string write(std::string_view name, std::string_view contents) const;

 private:
  std::string root_;
};

std::string source_path(std::string_view name);

// What tests/peers/make_fixtures.py wrote with a format's own library.
inline std::string fixture(const std::string& name) {
  return source_path("tests/fixtures/formats/" + name);
}

// Something that the build made.
std::string built_path(std::string_view name);

// Reference values lie outside the repository: in $WEFT_REFERENCE_DIR, or ../shared/reference.
std::string reference_path(std::string_view name);

void copy_tree(const std::string& from, const std::string& to);
void flip_byte(const std::string& path, int64_t offset);
std::string contents_of(const std::string& path);
std::vector<Json> json_lines(const std::string& path);

}  // namespace weft::testing

#define SKIP_WITHOUT_REFERENCE(name)                               \
  if (!::weft::path_exists(::weft::testing::reference_path(name))) \
  GTEST_SKIP() << "needs " << ::weft::testing::reference_path(name)
