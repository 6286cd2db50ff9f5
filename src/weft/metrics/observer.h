#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <string_view>

namespace weft {

// While one lives, it gets each record of the runs that its own thread trains, of steps and of
// evaluations alike, as the line of JSON that metrics_file gets, without the newline.
//
// If the callback throws, it is not called again. The run then saves, stops, and throws an Error.
// Observers may nest, and end in the reverse order of their making.
class MetricsObserver {
 public:
  using Callback = std::function<void(int64_t step, std::string_view line)>;

  explicit MetricsObserver(Callback callback);
  MetricsObserver(const MetricsObserver&) = delete;
  ~MetricsObserver();

  // What the callback threw, or null.
  std::exception_ptr failure() const { return failure_; }

  // Calls this thread's observers. Throws an Error, after the last, if one of them failed.
  static void notify(int64_t step, std::string_view line);

 private:
  Callback callback_;
  MetricsObserver* outer_;
  std::exception_ptr failure_;
};

}  // namespace weft
