#include <numeric>

#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/kernels.h"
#include "weft/base/arithmetic.h"

namespace weft::cpu {
namespace {

Workspace partial_sums(int64_t elements) {
  return scratch_of("partial sums", ceil_div(elements, kTaskElements) * kElementBytes);
}

// Adds what `part` gives for each range, in order and in double precision.
float ordered_sum(int64_t elements, float* partials, FunctionRef<float(int64_t, int64_t)> part) {
  parallel_ranges(elements, kTaskElements, [&](int64_t begin, int64_t end) {
    partials[begin / kTaskElements] = part(begin, end - begin);
  });
  return static_cast<float>(
      std::accumulate(partials, partials + ceil_div(elements, kTaskElements), 0.0));
}

}  // namespace

CompiledKernel make_kernel(const op::SumOfSquares& /*op*/, const Node& node) {
  const int64_t elements = node.inputs[0].shape().elements();
  const auto run = [elements](const Arguments& args) {
    *args.out(0) = ordered_sum(elements, args.scratch(), [&](int64_t at, int64_t count) {
      return simd().sum_of_squares(args.in(0) + at, count);
    });
  };
  return {run, {}, partial_sums(elements)};
}

CompiledKernel make_kernel(const op::AdamUpdate& op, const Node& node) {
  const int64_t elements = node.inputs[0].shape().elements();
  const auto run = [op, elements](const Arguments& args) {
    const AdamFactors factors = {*args.in(4), *args.in(5),     *args.in(6),
                                 *args.in(7), *args.in(8),     *args.in(9),
                                 op.epsilon,  op.epsilon_root, op.weight_decay};
    *args.out(3) = ordered_sum(elements, args.scratch(), [&](int64_t at, int64_t count) {
      return simd().adam(factors, args.in(1) + at,
                         {args.in(0) + at, args.in(2) + at, args.in(3) + at},
                         {args.out(0) + at, args.out(1) + at, args.out(2) + at}, count);
    });
  };
  return {run, {{0, 0}, {1, 2}, {2, 3}}, partial_sums(elements)};
}

}  // namespace weft::cpu
