#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <thread>

#include "weft/io/file.h"

namespace weft {

// One job's sole right to write in a folder, kept in a file there. On a file system it is a lock.
// A bucket has none, so there it is a lease, which expires once its job stops renewing it.
class Claim {
 public:
  // Throws if the file cannot be written, or a live job holds it; `advice` ends that error. It
  // waits out the lease of a job that may be dead.
  Claim(std::string path, std::string_view advice);
  Claim(const Claim&) = delete;
  ~Claim();

  // By this, other ranks know that they see the same folder.
  const std::string& mark() const { return mark_; }
  static bool has_mark(const std::string& path, const std::string& mark);

  bool is_held() const { return has_mark(path_, mark_); }
  // The same, without asking a bucket: as of the last renewal.
  bool seems_held() const;
  // Where a local file is now that its folder was moved. Empty if it is nowhere.
  std::string present_path() const;
  // Ends the claim, and removes its file, which may be at another path by now.
  void remove(const std::string& path);

 private:
  bool take_lease();
  void write_lease();
  void renew_until(const std::stop_token& stop);

  std::string path_;
  std::string mark_;
  std::optional<File> lock_;
  int locator_ = -1;  // A descriptor of the local file, which follows it.
  int64_t renewals_ = 0;
  std::atomic<bool> is_lost_ = false;
  std::jthread renewer_;
};

}  // namespace weft
