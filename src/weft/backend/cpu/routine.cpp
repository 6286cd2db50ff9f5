#include "weft/backend/cpu/routine.h"

#include <algorithm>

#include "weft/backend/cpu/device.h"
#include "weft/backend/cpu/lower.h"
#include "weft/backend/cpu/recorder.h"

namespace weft::cpu {

Routine::Routine(const Function& function, const StatePairs& state)
    : plan_(plan_storage(function, overlap_communication(lower(function)), state)) {
  for (const Call& call : plan_.calls) {
    addresses_.resize(std::max(addresses_.size(), call.operands.size() + call.results.size()));
  }
}

void Routine::run(std::span<std::byte* const> ports, std::byte* arena, Device& device) {
  const auto resolve = [&](int storage) {
    const Location& location = plan_.locations[storage];
    return location.port == kInArena ? arena + location.offset : ports[location.port];
  };
  Recorder* const recorder = device.recorder;
  for (const Call& call : plan_.calls) {
    const double start = recorder == nullptr ? 0 : recorder->now();
    const std::span operands(addresses_.data(), call.operands.size());
    const std::span results(addresses_.data() + operands.size(), call.results.size());
    std::transform(call.operands.begin(), call.operands.end(), operands.begin(), resolve);
    std::transform(call.results.begin(), call.results.end(), results.begin(), resolve);
    call.run({operands, results, call.scratch ? resolve(*call.scratch) : nullptr, device});
    if (recorder != nullptr) recorder->note(call, start);
  }
}

}  // namespace weft::cpu
