#pragma once

#include <fmt/format.h>

#include <string>
#include <utility>

namespace weft {

enum class LogLevel { kResult, kInfo, kWarning, kError };

// Results go to standard output, everything else to standard error.
void log_line(LogLevel level, const std::string& text);

// From now on only errors are logged, as suits every rank but the first.
void log_only_errors();

// Whether standard error is a terminal, on which a status line can be redrawn.
bool has_status_line();

// Keeps `text` under the log on a terminal. An empty text removes it.
void set_status_line(const std::string& text);

template <typename... Args>
void log_result(fmt::format_string<Args...> message, Args&&... args) {
  log_line(LogLevel::kResult, fmt::format(message, std::forward<Args>(args)...));
}

template <typename... Args>
void log_info(fmt::format_string<Args...> message, Args&&... args) {
  log_line(LogLevel::kInfo, fmt::format(message, std::forward<Args>(args)...));
}

template <typename... Args>
void log_warning(fmt::format_string<Args...> message, Args&&... args) {
  log_line(LogLevel::kWarning, fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace weft
