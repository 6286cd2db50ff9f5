#include "weft/plan/hlo/stream.h"

namespace weft::plan::hlo {

int Stream::add_value(const Value& value) {
  budget_.spend(1);
  body_.values.push_back(value);
  passes_.push_back(Pass::kOther);
  return static_cast<int>(body_.values.size()) - 1;
}

void Stream::run(Task task, Pass pass) {
  // What one pass leaves for the next is a kept activation, or a gradient.
  for (const int read : task.reads) {
    Value& kept = body_.values[read];
    if (kept.lasts || (kept.use != Use::kWorking && kept.use != Use::kCommunication)) continue;
    if (passes_[read] == Pass::kForward && pass == Pass::kBackward) kept.use = Use::kActivations;
    if (passes_[read] == Pass::kBackward && pass != Pass::kBackward && !is_transfer(task.activity))
      kept.use = Use::kGradients;
  }
  for (const int written : task.writes) {
    if (pass != Pass::kOther) passes_[written] = pass;
  }

  task.reads.insert(task.reads.end(), position_.begin(), position_.end());
  // No more than so many are under way at once, which keeps the timeline's search short.
  constexpr size_t kMostUnderWay = 256;
  if (is_transfer(task.activity) && ends_.size() >= kMostUnderWay)
    task.reads.push_back(ends_[ends_.size() - kMostUnderWay]);
  if (!is_transfer(task.activity)) {
    task.writes.insert(task.writes.end(), unwritten_.begin(), unwritten_.end());
    unwritten_.clear();
  }
  position_ = {add_value({})};
  task.writes.push_back(position_[0]);
  if (is_transfer(task.activity)) ends_.push_back(position_[0]);
  // A task costs as much as dozens of operands, and its liveness pairs its reads with its writes.
  constexpr int64_t kOfTask = kMaxWork / kMaxInstructions;
  budget_.spend(kOfTask / 2 + std::ssize(task.reads) * (1 + std::ssize(task.writes) / 64));
  body_.tasks.push_back(std::move(task));
}

void Stream::wait_for(const std::vector<int>& values) {
  budget_.spend(std::ssize(values));
  position_.insert(position_.end(), values.begin(), values.end());
}

}  // namespace weft::plan::hlo
