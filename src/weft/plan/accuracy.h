#pragma once

#include "weft/plan/timeline.h"

// How far to trust an estimate, going by how estimates of measured runs like it erred.
namespace weft::plan {

// What sets a run apart. A plain run, with FSDP or data parallelism in one slice, has none.
inline constexpr const char* kEightBit = "8-bit matmuls";
inline constexpr const char* kExperts = "experts";
inline constexpr const char* kOffloading = "offloading";
inline constexpr const char* kTensorParallel = "tensor parallelism";
inline constexpr const char* kExpertParallel = "expert parallelism";
inline constexpr const char* kContextParallel = "context parallelism";
inline constexpr const char* kPipelineParallel = "pipeline parallelism";
inline constexpr const char* kSeveralSlices = "several slices or nodes";
inline constexpr const char* kLargeSlice = "over 1,024 devices in a torus";
inline constexpr const char* kAttentionBound = "a third of the step in attention";
inline constexpr const char* kTransferBound = "a third of the step in waiting";
inline constexpr const char* kShortStep = "a step under 0.2 s";
inline constexpr const char* kFirstWorkloadFormat =
    "a workload file too old to show 8-bit matmuls or routing";

bool has_eight_bit_matmuls(const Run& run);

// The run's own, and those that its tasks and their times show. They are sorted.
Strings traits_of(const Run& run, const Hardware& hardware, const BodyTiming& step);

// Those of the built-in chips.
const std::vector<LeftOutError>& published_errors();

struct Interval {
  double low_seconds = 0;
  double high_seconds = 0;
  // Two layouts of one model cannot be told apart if their estimates differ by a smaller share.
  double resolution = 0;
  // What no measured run on this platform shares with it: traits, or the chip. Empty if some are
  // like it.
  Strings unmeasured;
  std::string basis;  // A sentence on where the interval comes from.
};

// Nine runs in ten should fall within it.
Interval interval_around(double seconds, const Strings& traits, const Hardware& hardware,
                         const std::vector<LeftOutError>& published = published_errors());

// That of a measured run whose time is 1, from the errors of the other models alone.
Interval left_out_interval(const LeftOutError& run, const Hardware& hardware,
                           std::vector<LeftOutError> errors);

// Each kind of parallelism, and the axes of Weft's or MaxText's mesh that make it.
inline std::vector<std::pair<const char*, Strings>> traits_by_axes() {
  return {{kTensorParallel, {"tensor", "tensor_transpose", "tensor_sequence", "autoregressive"}},
          {kExpertParallel, {"expert"}},
          {kContextParallel, {"context", "context_autoregressive", "sequence"}},
          {kPipelineParallel, {"stage"}}};
}

}  // namespace weft::plan
