#pragma once

#include <string>

#include "weft/base/stopwatch.h"

namespace weft {

// Such as "[=====               ]".
std::string draw_bar(double fraction);

// A bar under the log on a terminal. Elsewhere it is a line of the log every ten seconds.
class ProgressBar {
 public:
  explicit ProgressBar(std::string label) : label_(std::move(label)) {}
  ProgressBar(const ProgressBar&) = delete;
  ~ProgressBar();

  // With no `fraction` done, it shows the detail alone.
  void show(double fraction, const std::string& detail);

 private:
  std::string label_;
  Stopwatch clock_;
  double shown_at_ = 0;
};

}  // namespace weft
