#include "weft/backend/xla/pjrt/tracer.h"

#include <algorithm>
#include <map>

#include "weft/io/proto_message.h"

namespace weft::xla {
namespace {

// The numbers of the fields in xplane.proto.
enum SpaceField { kPlanes = 1 };
enum PlaneField { kLines = 3, kEventKinds = 4, kStatKinds = 5 };
enum NamedField { kId = 1, kName = 2, kShownName = 4, kKindStats = 5 };
enum LineField { kEvents = 4 };
enum EventField { kOffset = 2, kDuration = 3, kEventStats = 4 };
enum StatField { kUnsigned = 3, kSigned = 4, kText = 5, kReference = 7 };
constexpr int kMapValue = 2;

class Plane {
 public:
  explicit Plane(const ProtoMessage& plane) {
    for (const auto& [field, kinds] :
         {std::pair(kEventKinds, &event_kinds_), std::pair(kStatKinds, &stat_kinds_)}) {
      for (const ProtoMessage& entry : plane.messages(field))
        kinds->emplace(entry.integer(kId), entry.message(kMapValue));
    }
    for (const ProtoMessage& line : plane.messages(kLines)) {
      // A TPU has the first, and a GPU the second. Other lines sum these up.
      if (line.text(kName) == "XLA Ops" || line.text(kName).starts_with("Stream")) read(line);
    }
  }

  std::vector<TimedOperation> operations() const {
    std::vector<TimedOperation> all;
    for (const auto& [key, operation] : operations_) all.push_back(operation);
    return all;
  }

 private:
  void read_stats(const std::vector<ProtoMessage>& stats, TimedOperation& operation) {
    for (const ProtoMessage& stat : stats) {
      const std::string_view name = stat_kinds_[stat.integer(kId)].text(kName);
      const auto number = static_cast<double>(stat.integer(kUnsigned) + stat.integer(kSigned));
      if (name == "flops") operation.flops = number;
      if (name == "bytes_accessed") operation.bytes = number;
      if (name == "tf_op" || name == "name") {
        operation.layer = stat.integer(kReference) == 0
                              ? stat.text(kText)
                              : stat_kinds_[stat.integer(kReference)].text(kName);
      }
    }
  }

  TimedOperation& operation_of(const ProtoMessage& event) {
    const ProtoMessage& kind = event_kinds_[event.integer(kId)];
    TimedOperation found = {
        .name = std::string(kind.text(kind.text(kShownName).empty() ? kName : kShownName))};
    read_stats(kind.messages(kKindStats), found);
    read_stats(event.messages(kEventStats), found);
    return operations_.try_emplace({event.integer(kId), found.layer}, found).first->second;
  }

  void read(const ProtoMessage& line) {
    std::vector<ProtoMessage> events = line.messages(kEvents);
    std::ranges::stable_sort(events, {}, [](const ProtoMessage& event) {
      return std::pair(event.integer(kOffset), -event.integer(kDuration));
    });
    std::vector<std::pair<int64_t, TimedOperation*>> open;  // With their ends.
    for (const ProtoMessage& event : events) {
      const int64_t end = event.integer(kOffset) + event.integer(kDuration);
      const double seconds = 1e-12 * static_cast<double>(event.integer(kDuration));
      while (!open.empty() && open.back().first < end) open.pop_back();
      if (!open.empty() && seconds > 0) {
        open.back().second->seconds -= seconds;
        open.back().second->flops = open.back().second->bytes = 0;  // They count what it holds.
      }
      TimedOperation& operation = operation_of(event);
      ++operation.calls;
      operation.seconds += seconds;
      open.emplace_back(end, &operation);
    }
  }

  std::map<int64_t, ProtoMessage> event_kinds_;
  std::map<int64_t, ProtoMessage> stat_kinds_;
  std::map<std::pair<int64_t, std::string>, TimedOperation> operations_;
};

}  // namespace

std::vector<TimedOperation> device_operations(std::string_view xspace) {
  for (const ProtoMessage& plane : ProtoMessage(xspace).messages(kPlanes)) {
    if (!plane.text(kName).starts_with("/device:")) continue;
    std::vector<TimedOperation> operations = Plane(plane).operations();
    if (!operations.empty()) return operations;
  }
  return {};
}

}  // namespace weft::xla
