#include "weft/backend/cpu/lower.h"

#include <algorithm>
#include <deque>
#include <memory>

#include "weft/backend/cpu/device.h"

namespace weft::cpu {
namespace {

using Run = std::function<void(const Arguments&)>;

// Holds a start's addresses for the other thread, and its ticket for the wait.
struct Flight {
  std::vector<std::byte*> operands;
  std::vector<std::byte*> results;
  int64_t ticket = 0;
};

Run in_background(Run run, const std::shared_ptr<Flight>& flight) {
  return [run = std::move(run), flight](const Arguments& args) {
    flight->operands.assign(args.operands.begin(), args.operands.end());
    flight->results.assign(args.results.begin(), args.results.end());
    flight->ticket =
        args.device.start([&run, copy = Arguments{flight->operands, flight->results,
                                                  args.scratch_bytes, args.device}] { run(copy); });
  };
}

}  // namespace

std::vector<Step> overlap_communication(std::vector<Step> steps) {
  std::vector<Step> ordered;
  std::deque<size_t> started;
  const auto wait_for_oldest = [&] {
    Step& start = ordered[started.front()];
    const bool is_last = started.front() + 1 == ordered.size();
    started.pop_front();
    if (is_last) {
      // With nothing to overlap, a second thread would only add delay.
      start.kernel.run = [run = std::move(start.kernel.run)](const Arguments& args) {
        args.device.finish_all();
        run(args);
      };
      return;
    }
    const auto flight = std::make_shared<Flight>();
    start.kernel.run = in_background(std::move(start.kernel.run), flight);
    start.scratch_until = static_cast<int>(ordered.size());
    // As the wait's operands, these stay alive and unchanged until then.
    Tensors in_use = start.operands;
    in_use.insert(in_use.end(), start.results.begin(), start.results.end());
    ordered.push_back({{[flight](const Arguments& args) { args.device.finish(flight->ticket); }},
                       std::move(in_use)});
  };
  for (Step& step : steps) {
    const auto is_read = [&](size_t start) {
      return std::ranges::find_first_of(step.operands, ordered[start].results) !=
             step.operands.end();
    };
    // A collective needs no wait for an earlier one, because they run in order.
    if (step.kernel.communicates) started.push_back(ordered.size());
    while (!step.kernel.communicates && std::ranges::any_of(started, is_read)) wait_for_oldest();
    ordered.push_back(std::move(step));
  }
  while (!started.empty()) wait_for_oldest();
  return ordered;
}

}  // namespace weft::cpu
