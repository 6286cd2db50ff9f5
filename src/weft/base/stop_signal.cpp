#include "weft/base/stop_signal.h"

#include <atomic>
#include <mutex>

namespace weft {
namespace {

std::atomic<int> received_signal{0};
std::atomic<int> sending_process{0};
std::mutex heeding_mutex;
int heeding_count = 0;
void (*heeding_observer)(bool) = nullptr;

}  // namespace

void request_stop(int signal, int sender) {
  if (sender != 0) sending_process = sender;
  int none = 0;
  received_signal.compare_exchange_strong(none, signal);
}

void observe_heeding(void (*observer)(bool)) { heeding_observer = observer; }

StopSignal::StopSignal() {
  const std::lock_guard lock(heeding_mutex);
  if (heeding_count++ > 0) return;
  received_signal = 0;
  sending_process = 0;
  if (heeding_observer != nullptr) heeding_observer(true);
}

StopSignal::~StopSignal() {
  const std::lock_guard lock(heeding_mutex);
  if (--heeding_count == 0 && heeding_observer != nullptr) heeding_observer(false);
}

int StopSignal::received() { return received_signal; }
int StopSignal::sender() { return sending_process; }

}  // namespace weft
