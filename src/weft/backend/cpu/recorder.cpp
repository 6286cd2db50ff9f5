#include "weft/backend/cpu/recorder.h"

#include <fmt/format.h>

#include "weft/backend/cpu/storage_plan.h"

namespace weft::cpu {
namespace {

constexpr size_t kMaxCalls = 500'000;

std::string_view kind_of(const Node& node) {
  constexpr std::array kCollectives = {"all-reduce", "all-gather", "reduce-scatter", "all-to-all",
                                       "permute"};
  const auto* collective = node.as<op::Collective>();
  return collective == nullptr ? name_of(node.op)
                               : kCollectives.at(static_cast<size_t>(collective->kind));
}

TimedOperation describe(const Call& call) {
  if (!call.subject) return {.name = "copy", .bytes = static_cast<double>(call.bytes)};
  const Node& node = call.subject.node();
  const auto* loop = node.as<op::Scan>();
  const bool is_wait = call.results.empty();
  std::string name = loop != nullptr
                         ? fmt::format("loop of {} {}", loop->steps.size, loop->steps.axis.name)
                         : fmt::format("{}{} {}", is_wait ? "wait for " : "", kind_of(node),
                                       call.subject.type().to_string());
  if (node.provenance.pass != Provenance::Pass::kForward)
    name += fmt::format(", {}", name_of(node.provenance.pass));
  const bool is_local = loop == nullptr && !node.is<op::Collective>();
  return {.layer = std::string(node.provenance.layer),
          .name = name,
          .result = is_local ? call.subject : Tensor(),
          .is_loop = loop != nullptr,
          .bytes = is_local ? static_cast<double>(call.bytes) : 0};
}

}  // namespace

void Recorder::note(const Call& call, double start) {
  const double end = now();
  auto found = known_.find(&call);
  if (found == known_.end() || found->second.first != call.subject) {
    const int index = static_cast<int>(profile_.operations.size());
    found = known_.insert_or_assign(&call, std::pair(call.subject, index)).first;
    profile_.operations.push_back(describe(call));
  }
  TimedOperation& operation = profile_.operations[found->second.second];
  ++operation.calls;
  operation.seconds += end - start;
  if (profile_.calls.size() < kMaxCalls)
    profile_.calls.push_back({found->second.second, start, end});
}

}  // namespace weft::cpu
