#pragma once

#include <algorithm>
#include <chrono>
#include <random>
#include <thread>

#include "weft/base/environment.h"
#include "weft/base/stopwatch.h"

namespace weft {

// The pauses between tries of one request.
class Backoff {
 public:
  // Waits, or returns false when it is time to give up. A service that has worked gets minutes. One
  // that never has is more likely a mistake, and gets seconds.
  bool wait(bool has_worked, bool is_reachable) {
    const std::optional<std::string> chosen = environment_variable("WEFT_RETRY_SECONDS");
    const double usual = has_worked ? 300 : is_reachable ? 20 : 3;
    if (clock_.seconds() >= (chosen ? std::strtod(chosen->c_str(), nullptr) : usual)) return false;
    std::random_device random;
    std::this_thread::sleep_for(
        std::chrono::duration<double>(std::uniform_real_distribution(pause_ / 2, pause_)(random)));
    pause_ = std::min(2 * pause_, 16.0);
    return true;
  }

 private:
  Stopwatch clock_;
  double pause_ = 0.05;
};

}  // namespace weft
