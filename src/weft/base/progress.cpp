#include "weft/base/progress.h"

#include <algorithm>

#include "weft/base/log.h"
#include "weft/base/text.h"

namespace weft {

std::string draw_bar(double fraction) {
  constexpr int kWidth = 20;
  return fmt::format("[{:<{}}]", std::string(static_cast<size_t>(kWidth * fraction), '='), kWidth);
}

ProgressBar::~ProgressBar() { set_status_line(""); }

void ProgressBar::show(double fraction, const std::string& detail) {
  const double now = clock_.seconds();
  if (now - shown_at_ < (has_status_line() ? 0.1 : 10)) return;
  shown_at_ = now;
  fraction = std::min(fraction, 1.0);
  const std::string line =
      fraction <= 0 ? fmt::format("{}: {}", label_, detail)
                    : fmt::format("{} {} {:.0f}%  {}  {} left", label_, draw_bar(fraction),
                                  100 * fraction, detail, format_duration(now / fraction - now));
  if (has_status_line()) {
    set_status_line(line);
  } else {
    log_info("{}", line);
  }
}

}  // namespace weft
