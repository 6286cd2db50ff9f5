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

// With nothing to overlap, a second thread would only add delay.
Run at_once(Run run) {
  return [run = std::move(run)](const Arguments& args) {
    args.device.finish_all();
    run(args);
  };
}

class Overlapper {
 public:
  // A collective needs no wait for an earlier one, because they run in order.
  void add(Step step) {
    if (step.kernel.communicates) {
      started_.push_back(steps_.size());
    } else {
      while (std::any_of(started_.begin(), started_.end(),
                         [&](size_t start) { return reads(step, steps_[start]); }))
        wait_for_oldest();
    }
    steps_.push_back(std::move(step));
  }

  std::vector<Step> finish() {
    while (!started_.empty()) wait_for_oldest();
    return std::move(steps_);
  }

 private:
  static bool reads(const Step& reader, const Step& writer) {
    return std::find_first_of(reader.operands.begin(), reader.operands.end(),
                              writer.results.begin(),
                              writer.results.end()) != reader.operands.end();
  }

  void wait_for_oldest() {
    Step& start = steps_[started_.front()];
    const bool is_last = started_.front() + 1 == steps_.size();
    started_.pop_front();
    if (is_last) {
      start.kernel.run = at_once(std::move(start.kernel.run));
      return;
    }
    const auto flight = std::make_shared<Flight>();
    start.kernel.run = in_background(std::move(start.kernel.run), flight);
    start.scratch_until = static_cast<int>(steps_.size());
    // As the wait's operands, these stay alive and unchanged until then.
    Tensors in_use = start.operands;
    in_use.insert(in_use.end(), start.results.begin(), start.results.end());
    steps_.push_back({{[flight](const Arguments& args) { args.device.finish(flight->ticket); }},
                      std::move(in_use)});
  }

  std::vector<Step> steps_;
  std::deque<size_t> started_;
};

}  // namespace

std::vector<Step> overlap_communication(std::vector<Step> steps) {
  Overlapper overlapper;
  for (Step& step : steps) overlapper.add(std::move(step));
  return overlapper.finish();
}

}  // namespace weft::cpu
