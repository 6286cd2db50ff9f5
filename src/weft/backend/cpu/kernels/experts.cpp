// The matmuls of each expert's rows.

#include <algorithm>

#include "weft/backend/cpu/device.h"
#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/kernels/matmul.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/kernels.h"

namespace weft::cpu {
namespace {

// `work` is given the count of groups, and where each one's rows start and then where the last
// ends.
template <typename Work>
CompiledKernel grouped_kernel(const Node& node, Work work) {
  const int64_t groups = node.inputs[2].shape().elements();
  const auto run = [=, rows = node.inputs[0].shape()[0].size](const Arguments& args) {
    auto* starts = args.scratch<int64_t>();
    starts[0] = 0;
    for (int64_t group = 0; group < groups; ++group)
      starts[group + 1] =
          std::clamp(starts[group] + args.in<int32_t>(2)[group], starts[group], rows);
    work(args, groups, starts);
  };
  return {run, {}, scratch_of("groups' starts", 2 * (groups + 1) * kElementBytes)};
}

}  // namespace

CompiledKernel make_kernel(const op::GroupedDot& /*op*/, const Node& node) {
  const int64_t rows = node.inputs[0].shape()[0].size;
  const Dim depth = node.inputs[0].shape()[1];
  const int64_t columns = node.types[0].shape[1].size;
  const bool is_transposed = node.inputs[1].shape()[1] != depth;
  return grouped_kernel(node, [=](const Arguments& args, int64_t groups, const int64_t* starts) {
    matmul_each(groups, [&](int64_t group) -> Matmul {
      return {{starts[group + 1] - starts[group], columns, depth.size},
              {args.in(0) + starts[group] * depth.size},
              {args.in(1) + group * depth.size * columns, is_transposed},
              args.out(0) + starts[group] * columns,
              false,
              args.device.multiplies_in_bfloat16};
    });
    std::fill(args.out(0) + starts[groups] * columns, args.out(0) + rows * columns, 0.0F);
  });
}

CompiledKernel make_kernel(const op::GroupedOuter& /*op*/, const Node& node) {
  const int64_t rows = node.types[0].shape[1].size;
  const int64_t columns = node.types[0].shape[2].size;
  return grouped_kernel(node, [=](const Arguments& args, int64_t groups, const int64_t* starts) {
    matmul_each(groups, [&](int64_t group) -> Matmul {
      return {{rows, columns, starts[group + 1] - starts[group]},
              {args.in(0) + starts[group] * rows, true},
              {args.in(1) + starts[group] * columns},
              args.out(0) + group * rows * columns,
              false,
              args.device.multiplies_in_bfloat16};
    });
  });
}

}  // namespace weft::cpu
