#pragma once

#include "weft/base/log.h"

namespace weft {

// While one lives, the log leaves out details, for a command that tells the story itself.
class BriefLog {
 public:
  BriefLog();
  BriefLog(const BriefLog&) = delete;
  ~BriefLog();

  static bool is_on();
};

template <typename... Args>
void log_detail(fmt::format_string<Args...> message, Args&&... args) {
  if (!BriefLog::is_on()) log_info(message, std::forward<Args>(args)...);
}

}  // namespace weft
