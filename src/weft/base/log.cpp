#include "weft/base/log.h"

#include <fcntl.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <string_view>

#include "weft/base/error.h"
#include "weft/base/log_receiver.h"
#include "weft/base/output.h"
#include "weft/base/secrets.h"

namespace weft {
namespace {

struct Console {
  Console() {
    results.set_pattern("%v");
    messages.set_pattern("%v");
    // A failed write is reported once, at the end.
    for (spdlog::logger* logger : {&results, &messages})
      logger->set_error_handler([](const std::string&) {});
  }

  // Call it right after a write, while errno has the cause.
  void note_output_failure() {
    if (output_error == 0 && std::ferror(stdout) != 0) output_error = errno == 0 ? EIO : errno;
  }

  void erase_status() const {
    if (!status.empty()) std::fputs("\r\033[K", stderr);
  }

  // A line that wraps could not be erased, so it is cut to the terminal's width.
  void draw_status() const {
    winsize size{};
    const bool has_width = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1;
    std::fputs(status.substr(0, has_width ? size.ws_col - 1 : 79).c_str(), stderr);
  }

  std::mutex mutex;
  spdlog::logger results{"results", std::make_shared<spdlog::sinks::stdout_sink_st>()};
  spdlog::logger messages{"messages", std::make_shared<spdlog::sinks::stderr_sink_st>()};
  std::string status;
  std::atomic<LogReceiver*> receiver = nullptr;  // It changes only under the mutex.
  std::atomic<bool> is_quiet = false;
  std::atomic<int> output_error = 0;
};

Console& console() {
  static Console instance;
  return instance;
}

}  // namespace

void log_only_errors() { console().is_quiet = true; }

void set_log_receiver(LogReceiver* receiver) {
  const std::lock_guard lock(console().mutex);
  console().receiver = receiver;
}

void log_line(LogLevel level, const std::string& text) {
  Console& out = console();
  if (out.is_quiet && level != LogLevel::kError) return;
  const std::lock_guard lock(out.mutex);
  const char* prefix = level == LogLevel::kWarning ? "warning: "
                       : level == LogLevel::kError ? "error: "
                                                   : "";
  if (LogReceiver* receiver = out.receiver)
    return receiver->take_line(level,
                               level == LogLevel::kResult ? text : prefix + without_secrets(text));
  out.erase_status();
  if (level == LogLevel::kResult) {
    out.results.info("{}", text);
    out.note_output_failure();
  } else {
    out.messages.info("{}{}", prefix, without_secrets(text));
  }
  if (!out.status.empty()) out.draw_status();
}

bool output_has_failed() { return console().output_error != 0; }

void require_output_written() {
  Console& out = console();
  const std::lock_guard lock(out.mutex);
  errno = 0;
  std::fflush(stdout);
  out.note_output_failure();
  // A network file system may report a failure only when a descriptor is closed.
  if (const int copy = dup(STDOUT_FILENO); copy >= 0 && close(copy) != 0 && out.output_error == 0)
    out.output_error = errno;
  if (out.output_error != 0)
    fail("cannot write to standard output: {}; the output is incomplete, so send it elsewhere",
         std::strerror(out.output_error));
}

void reserve_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

bool has_status_line() {
  if (console().receiver != nullptr) return true;
  const char* terminal = std::getenv("TERM");
  return !console().is_quiet && isatty(STDERR_FILENO) != 0 &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

void set_status_line(const std::string& text) {
  if (!has_status_line()) return;
  Console& out = console();
  const std::lock_guard lock(out.mutex);
  if (LogReceiver* receiver = out.receiver) return receiver->take_status(text);
  out.erase_status();
  out.status = text;
  out.draw_status();
}

}  // namespace weft
