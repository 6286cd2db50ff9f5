// Moving rows to their experts, and the matmuls of each expert's rows.

#include <algorithm>

#include "weft/backend/cpu/device.h"
#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/kernels/matmul.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/kernels.h"

namespace weft::cpu {
namespace {

// Where each group's rows start, and then where the last ends.
class GroupStarts {
 public:
  explicit GroupStarts(const Node& node)
      : groups_(node.inputs[2].shape().elements()), rows_(node.inputs[0].shape()[0].size) {}

  int64_t groups() const { return groups_; }
  int64_t rows() const { return rows_; }
  Workspace scratch() const {
    return scratch_of("groups' starts", 2 * (groups_ + 1) * kElementBytes);
  }

  const int64_t* find(const Arguments& args) const {
    auto* starts = args.scratch<int64_t>();
    starts[0] = 0;
    for (int64_t group = 0; group < groups_; ++group)
      starts[group + 1] =
          std::clamp(starts[group] + args.in<int32_t>(2)[group], starts[group], rows_);
    return starts;
  }

 private:
  int64_t groups_;
  int64_t rows_;
};

}  // namespace

CompiledKernel make_kernel(const op::Regroup& /*op*/, const Node& node) {
  const int64_t sources = node.inputs[0].shape()[0].size;
  const int64_t width = node.inputs[0].shape().elements() / sources;
  const int64_t copies = node.inputs[1].shape()[0].size;
  const int64_t rows = node.inputs[1].shape()[1].size;
  return {[=](const Arguments& args) {
    parallel_ranges(rows, rows_per_task(width * copies), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        float* to = args.out(0) + row * width;
        const float* total = nullptr;
        for (int64_t copy = 0; copy < copies; ++copy) {
          const int64_t source = args.in<int32_t>(1)[copy * rows + row];
          if (source < 0 || source >= sources) continue;
          const float* term = args.in(0) + source * width;
          if (total != nullptr)
            simd().map(Fn::kAdd, DType::kFloat32, total, term, nullptr, to, width);
          total = total == nullptr ? term : to;
        }
        if (total == nullptr) {
          std::fill_n(to, width, 0.0F);
        } else if (total != to) {
          std::copy_n(total, width, to);
        }
      }
    });
  }};
}

CompiledKernel make_kernel(const op::GroupedDot& /*op*/, const Node& node) {
  const GroupStarts groups(node);
  const Dim depth = node.inputs[0].shape()[1];
  const int64_t columns = node.types[0].shape[1].size;
  const bool is_transposed = node.inputs[1].shape()[1] != depth;
  const auto run = [=](const Arguments& args) {
    const int64_t* starts = groups.find(args);
    matmul_each(groups.groups(), [&](int64_t group) -> Matmul {
      return {{starts[group + 1] - starts[group], columns, depth.size},
              {args.in(0) + starts[group] * depth.size},
              {args.in(1) + group * depth.size * columns, is_transposed},
              args.out(0) + starts[group] * columns,
              false,
              args.device.multiplies_in_bfloat16()};
    });
    std::fill(args.out(0) + starts[groups.groups()] * columns,
              args.out(0) + groups.rows() * columns, 0.0F);
  };
  return {run, {}, groups.scratch()};
}

CompiledKernel make_kernel(const op::GroupedOuter& /*op*/, const Node& node) {
  const GroupStarts groups(node);
  const int64_t rows = node.types[0].shape[1].size;
  const int64_t columns = node.types[0].shape[2].size;
  const auto run = [=](const Arguments& args) {
    const int64_t* starts = groups.find(args);
    matmul_each(groups.groups(), [&](int64_t group) -> Matmul {
      return {{rows, columns, starts[group + 1] - starts[group]},
              {args.in(0) + starts[group] * rows, true},
              {args.in(1) + starts[group] * columns},
              args.out(0) + group * rows * columns,
              false,
              args.device.multiplies_in_bfloat16()};
    });
  };
  return {run, {}, groups.scratch()};
}

}  // namespace weft::cpu
