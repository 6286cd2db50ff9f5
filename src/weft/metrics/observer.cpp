#include "weft/metrics/observer.h"

#include <optional>
#include <string>
#include <utility>

#include "weft/base/error.h"

namespace weft {
namespace {

thread_local MetricsObserver* innermost_observer = nullptr;

}  // namespace

MetricsObserver::MetricsObserver(Callback callback)
    : callback_(std::move(callback)), outer_(std::exchange(innermost_observer, this)) {}

MetricsObserver::~MetricsObserver() { innermost_observer = outer_; }

void MetricsObserver::notify(int64_t step, std::string_view line) {
  std::optional<std::string> reason;
  for (MetricsObserver* each = innermost_observer; each != nullptr; each = each->outer_) {
    if (each->failure_) continue;
    try {
      each->callback_(step, line);
    } catch (const std::exception& error) {
      each->failure_ = std::current_exception();
      reason = error.what();
    } catch (...) {
      each->failure_ = std::current_exception();
      reason = "it threw something that is not an exception";
    }
  }
  // Only an Error lets the trainer save before it stops.
  if (reason) fail("the callback for metrics failed at step {}: {}", step, *reason);
}

}  // namespace weft
