#include "weft/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <string_view>

namespace weft {
namespace {

struct Console {
  Console() {
    results.set_pattern("%v");
    messages.set_pattern("%v");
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
  std::atomic<bool> is_quiet = false;
};

Console& console() {
  static Console instance;
  return instance;
}

}  // namespace

void log_only_errors() { console().is_quiet = true; }

void log_line(LogLevel level, const std::string& text) {
  Console& out = console();
  if (out.is_quiet && level != LogLevel::kError) return;
  const std::lock_guard lock(out.mutex);
  out.erase_status();
  const char* prefix = level == LogLevel::kWarning ? "warning: "
                       : level == LogLevel::kError ? "error: "
                                                   : "";
  (level == LogLevel::kResult ? out.results : out.messages).info("{}{}", prefix, text);
  if (!out.status.empty()) out.draw_status();
}

bool has_status_line() {
  const char* terminal = std::getenv("TERM");
  return !console().is_quiet && isatty(STDERR_FILENO) != 0 &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

void set_status_line(const std::string& text) {
  if (!has_status_line()) return;
  Console& out = console();
  const std::lock_guard lock(out.mutex);
  out.erase_status();
  out.status = text;
  out.draw_status();
}

}  // namespace weft
