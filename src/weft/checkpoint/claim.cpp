#include "weft/checkpoint/claim.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>

#include "weft/base/checksum.h"
#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/stopwatch.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr int kRenewalsInLease = 6;

int64_t lease_seconds() {
  const std::string text = environment_variable("WEFT_CLAIM_SECONDS").value_or("60");
  const std::optional<int64_t> seconds = parse_integer(text);
  if (!seconds || *seconds < 1 || *seconds > 3600)
    fail("WEFT_CLAIM_SECONDS is '{}'; give a whole number from 1 to 3600", excerpt(text));
  return *seconds;
}

// Processes for which this is equal see each other's ids. Empty if it is not known.
std::string process_space() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code error;
  const std::string space = std::filesystem::read_symlink("/proc/self/ns/pid", error);
  return boot.empty() || error ? "" : to_hex(checksum(boot + space));
}

// A renewal can replace the object between the two requests that read it.
std::string read_claim(const std::string& path) {
  constexpr int64_t kMostBytes = 256;
  for (int tries_left = 2;; --tries_left) {
    try {
      return is_file(path) ? read_file(path, kMostBytes) : "";
    } catch (const Error&) {
      if (tries_left == 0) throw;
    }
  }
}

// What follows the mark in a claim's file, until its job gives it up.
struct Lease {
  int64_t renewed_at;
  int64_t seconds;
  int64_t process;
  std::string space;

  static std::optional<Lease> from(const std::string& text) {
    const Strings words = split(text, ' ');
    if (words.size() != 6) return std::nullopt;
    const auto number = [&](int index, int64_t most) {
      return std::clamp<int64_t>(parse_integer(words[index]).value_or(0), 0, most);
    };
    return Lease{number(1, int64_t{1} << 40), number(2, 3600), number(3, INT32_MAX), words[4]};
  }

  bool is_of_ended_process() const {
    return !space.empty() && space == process_space() &&
           ::kill(static_cast<pid_t>(process), 0) != 0 && errno == ESRCH;
  }

  // Clocks differ, so even one that looks expired gets the time for two renewals.
  double seconds_to_watch() const {
    const auto whole = static_cast<double>(seconds);
    return std::clamp(static_cast<double>(renewed_at + seconds - std::time(nullptr)),
                      2 * whole / kRenewalsInLease, whole);
  }
};

bool is_renewed(const std::string& path, const std::string& text, const Lease& lease) {
  const double patience = lease.seconds_to_watch();
  log_info("{} is claimed; waiting up to {:.0f} s to see whether that job still runs",
           parent_of(path), patience);
  for (const Stopwatch watch; watch.seconds() < patience;) {
    std::this_thread::sleep_for(Seconds(static_cast<double>(lease.seconds) / 60));
    if (const std::string now = read_claim(path); now != text) return Lease::from(now).has_value();
  }
  return false;
}

}  // namespace

Claim::Claim(std::string path, std::string_view advice)
    : path_(std::move(path)), mark_(std::to_string(std::random_device()())) {
  if (!is_remote(path_)) {
    make_directories(parent_of(path_));
    lock_ = File::append_to(path_);
  }
  if (!(lock_ ? lock_->try_lock() : take_lease()))
    fail("another job is using {}; {}", parent_of(path_), advice);
  if (lock_) {
    write_file(path_, mark_);
    locator_ = ::open(path_.c_str(), O_PATH | O_CLOEXEC);
  } else {
    renewer_ = std::jthread([this](const std::stop_token& stop) { renew_until(stop); });
  }
}

Claim::~Claim() {
  if (locator_ >= 0) ::close(locator_);
  if (!renewer_.joinable()) return;
  renewer_ = {};
  try {
    if (is_held()) write_file(path_, mark_);
  } catch (const Error&) {
    // It expires by itself.
  }
}

bool Claim::take_lease() {
  const std::string text = read_claim(path_);
  const std::optional<Lease> lease = Lease::from(text);
  if (lease && !lease->is_of_ended_process() && is_renewed(path_, text, *lease)) return false;
  // Of jobs that found it free together, the last to write has it. This waits for their writes.
  const Stopwatch writing;
  write_lease();
  std::this_thread::sleep_for(Seconds(std::clamp(3 * writing.seconds(), 0.2, 2.0)));
  return is_held();
}

void Claim::write_lease() {
  write_file(path_, fmt::format("{} {} {} {} {} {:010}", mark_, std::time(nullptr), lease_seconds(),
                                ::getpid(), process_space(), ++renewals_));
}

void Claim::renew_until(const std::stop_token& stop) {
  const Seconds pause(static_cast<double>(lease_seconds()) / kRenewalsInLease);
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopping;
  while (!is_lost_ &&
         !stopping.wait_for(lock, stop, pause, [&] { return stop.stop_requested(); })) {
    try {
      is_lost_ = !is_held();
      if (!is_lost_) write_lease();
    } catch (const Error&) {
      // An outage is no reason to stop. A save asks the bucket again.
    }
  }
}

bool Claim::has_mark(const std::string& path, const std::string& mark) {
  const std::string text = read_claim(path);
  return text.substr(0, text.find(' ')) == mark;
}

bool Claim::seems_held() const {
  if (!lock_) return !is_lost_;
  struct stat own {};
  struct stat named {};
  return (::fstat(locator_, &own) == 0 && ::stat(path_.c_str(), &named) == 0 &&
          own.st_dev == named.st_dev && own.st_ino == named.st_ino) ||
         is_held();
}

std::string Claim::present_path() const {
  std::error_code error;
  const std::string path =
      std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", locator_), error);
  return !error && has_mark(path, mark_) ? path : "";
}

void Claim::remove(const std::string& path) {
  renewer_ = {};
  // NFS keeps an open file under another name.
  if (locator_ >= 0) ::close(std::exchange(locator_, -1));
  lock_.reset();
  remove_file(path);
}

}  // namespace weft
