#pragma once

#include <map>
#include <string>

#include "weft/plan/fabric.h"

namespace weft::plan {

inline constexpr const char* kMatmuls = "matmuls";
inline constexpr const char* kAttention = "attention";
inline constexpr const char* kOtherCompute = "other compute";
inline constexpr const char* kBubbles = "pipeline bubbles";
inline constexpr const char* kStragglers = "the slowest device";

inline bool is_compute(const std::string& heading) {
  return heading == kMatmuls || heading == kAttention || heading == kOtherCompute;
}

// Seconds by heading: those above, and each transfer's name for the time that computing loses to
// it.
using Breakdown = std::map<std::string, double>;

struct Span {
  double start;
  double end;
  uint32_t channels;
};

// One pass through a body.
struct BodyTiming {
  double seconds = 0;
  Breakdown parts;
  std::vector<Span> spans;  // By task.
  uint32_t channels = 0;
  // Bytes that replicas sum over the network, by the count of nodes or slices.
  std::map<int64_t, double> replica_sums;
};

// By body. Within one, a task starts once its operands are there and its channels are free. Nothing
// passes the end of a loop's iteration.
std::vector<BodyTiming> time_run(const Run& run, const Hardware& hardware);

}  // namespace weft::plan
