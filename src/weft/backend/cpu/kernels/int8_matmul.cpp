#include "weft/backend/cpu/kernel.h"

#include <dnnl.h>

#include <algorithm>
#include <cmath>

#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/kernels.h"
#include "weft/backend/host.h"
#include "weft/base/arithmetic.h"
#include "weft/base/error.h"
#include "weft/graph/type_rules.h"

namespace weft::cpu {
namespace {

// A code that is not a number has such a scale too, which then spoils the result.
void narrow(const float* from, int64_t count, int8_t* to) {
  parallel_ranges(count, kTaskElements, [&](int64_t begin, int64_t end) {
#pragma omp simd
    for (int64_t i = begin; i < end; ++i)
      to[i] = static_cast<int8_t>(std::isnan(from[i]) ? 0 : from[i]);
  });
}

}  // namespace

bool has_int8_matmuls() {
  constexpr unsigned kWanted = dnnl_cpu_isa_avx512_core_vnni;
  return (dnnl_get_effective_cpu_isa() & kWanted) == kWanted;
}

CompiledKernel int8_matmul_kernel(const op::Dot& op, const Node& node) {
  const Shape& lhs = node.inputs[0].shape();
  const Shape& rhs = node.inputs[1].shape();
  const DotAxes axes(lhs, rhs, op.axes);
  const int64_t rows = axes.left.elements();
  const int64_t columns = axes.right.elements();
  const int64_t depth = axes.contracted.elements();
  const auto run = [=, is_a_transposed = lhs != axes.left + axes.contracted,
                    is_b_transposed = rhs != axes.contracted + axes.right](const Arguments& args) {
    auto* const a = args.scratch<int8_t>();
    int8_t* const b = a + rows * depth;
    narrow(args.in(0), rows * depth, a);
    narrow(args.in(1), depth * columns, b);
    auto* const sums = args.out<int32_t>(0);
    const auto multiply = [&](int64_t row, int64_t height, int64_t column, int64_t width) {
      const int32_t no_offset = 0;
      const dnnl_status_t status = dnnl_gemm_s8s8s32(
          is_a_transposed ? 'T' : 'N', is_b_transposed ? 'T' : 'N', 'F', height, width, depth, 1,
          a + (is_a_transposed ? row : row * depth), is_a_transposed ? rows : depth, 0,
          b + (is_b_transposed ? column * depth : column), is_b_transposed ? depth : columns, 0, 0,
          sums + row * columns + column, columns, &no_offset);
      if (status != dnnl_success)
        fail("oneDNN failed with status {} on a product of bytes", static_cast<int>(status));
    };
    constexpr int64_t kSideUnit = 48;
    const int64_t side = std::max(rows, columns);
    parallel_ranges(
        side, round_up(ceil_div(side, thread_count()), kSideUnit), [&](int64_t at, int64_t end) {
          side == rows ? multiply(at, end - at, 0, columns) : multiply(0, rows, at, end - at);
        });
    parallel_ranges(rows * columns, kTaskElements, [&](int64_t at, int64_t end) {
      simd().map(Fn::kToFloat, DType::kInt32, sums + at, nullptr, nullptr, sums + at, end - at);
    });
  };
  return {run, {}, scratch_of("a product's bytes", (rows + columns) * depth)};
}

}  // namespace weft::cpu
