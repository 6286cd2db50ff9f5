// The matmuls of each expert's rows.

#include <algorithm>
#include <cstring>

#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/kernels/matmul.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/kernels.h"

namespace weft::cpu {
namespace {

struct GroupedTypes {
  explicit GroupedTypes(const Node& node)
      : left(node.inputs[0].dtype()), right(node.inputs[1].dtype()), result(node.types[0].dtype) {}

  DType left;
  DType right;
  DType result;
};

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
  const GroupedTypes types(node);
  return grouped_kernel(node, [=](const Arguments& args, int64_t groups, const int64_t* starts) {
    const MatmulResult out = {args.out(0), types.result};
    matmul_each(groups, [&](int64_t group) -> Matmul {
      return {{starts[group + 1] - starts[group], columns, depth.size},
              Matrix{args.in(0), false, types.left}.after(starts[group] * depth.size),
              Matrix{args.in(1), is_transposed, types.right}.after(group * depth.size * columns),
              out.after(starts[group] * columns)};
    });
    std::memset(out.after(starts[groups] * columns).data, 0,
                (rows - starts[groups]) * columns * size_of(out.dtype));
  });
}

CompiledKernel make_kernel(const op::GroupedOuter& /*op*/, const Node& node) {
  const int64_t rows = node.types[0].shape[1].size;
  const int64_t columns = node.types[0].shape[2].size;
  const GroupedTypes types(node);
  return grouped_kernel(node, [=](const Arguments& args, int64_t groups, const int64_t* starts) {
    matmul_each(groups, [&](int64_t group) -> Matmul {
      return {{rows, columns, starts[group + 1] - starts[group]},
              Matrix{args.in(0), true, types.left}.after(starts[group] * rows),
              Matrix{args.in(1), false, types.right}.after(starts[group] * columns),
              MatmulResult{args.out(0), types.result}.after(group * rows * columns)};
    });
  });
}

}  // namespace weft::cpu
