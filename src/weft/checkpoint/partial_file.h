#pragma once

#include <optional>

#include "weft/base/stop_signal.h"
#include "weft/io/file.h"

namespace weft {

// A new file that is being written. It appears under its name only when finish() is called.
class PartialFile {
 public:
  static void require_new(const std::string& destination);

  // Every start of the file begins with `magic`. By that, what a killed process left is known.
  PartialFile(const std::string& destination, std::string_view magic);
  PartialFile(const PartialFile&) = delete;
  ~PartialFile();

  // Where to create it, write it and sync it.
  const std::string& path() const { return path_; }
  // Throws Interrupted after SIGTERM or Ctrl-C.
  void finish();

 private:
  StopSignal stop_signal_;
  std::string destination_;
  std::string path_;
  std::optional<File> lock_;  // While a local file is unfinished.
};

}  // namespace weft
