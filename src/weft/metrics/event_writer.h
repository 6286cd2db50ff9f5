#pragma once

#include <map>
#include <optional>
#include <string>

#include "weft/base/stopwatch.h"
#include "weft/base/worker.h"
#include "weft/io/file.h"
#include "weft/io/json_fwd.h"

namespace weft {

// Writes TensorBoard's event files. A failure is only a warning, since no run should end for it.
class EventWriter {
 public:
  // Readers drop what the folder's earlier files say of `first_step` and later.
  EventWriter(std::string folder, int64_t first_step);

  // `values` is an object of numbers.
  void add_scalars(int64_t step, const Json& values);
  void add_texts(int64_t step, const std::map<std::string, std::string>& texts);
  // Returns once a bucket has everything.
  void flush();

 private:
  void begin_file();
  void add(const std::string& event);
  void start_upload();
  void finish_upload();

  std::string folder_;
  int64_t stamp_ = 0;
  std::string path_;  // Empty after giving up.
  int64_t size_ = 0;
  std::optional<File> file_;
  // An object cannot grow, so a remote file is sent whole, now and then.
  std::string contents_;
  Stopwatch since_upload_;
  std::future<void> upload_;
  Worker uploader_;
};

}  // namespace weft
