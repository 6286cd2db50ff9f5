#include <algorithm>
#include <array>
#include <numeric>

#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/typed.h"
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
  return with_float_type(node.inputs[0].dtype(), [&]<typename T>(T /*element*/) {
    const auto run = [elements](const Arguments& args) {
      *args.out(0) = ordered_sum(elements, args.scratch(), [&](int64_t at, int64_t count) {
        return typed_simd<T>().sum_of_squares(args.in<T>(0) + at, count);
      });
    };
    return CompiledKernel{run, {}, partial_sums(elements)};
  });
}

CompiledKernel make_kernel(const op::AdamUpdate& op, const Node& node) {
  const int64_t elements = node.inputs[0].shape().elements();
  std::array<DType, 4> types;
  std::ranges::transform(std::span(node.inputs).first(4), types.begin(), &Tensor::dtype);
  const auto run = [op, elements, types](const Arguments& args) {
    const AdamFactors factors = {*args.in(4), *args.in(5),     *args.in(6),
                                 *args.in(7), *args.in(8),     *args.in(9),
                                 op.epsilon,  op.epsilon_root, op.weight_decay};
    *args.out(3) = ordered_sum(elements, args.scratch(), [&](int64_t at, int64_t count) {
      const auto array = [&](size_t operand, std::byte* to) {
        const int64_t offset = at * size_of(types[operand]);
        return AdamArray{args.operands[operand] + offset, to == nullptr ? to : to + offset,
                         types[operand] == DType::kBFloat16};
      };
      return adam_simd(factors,
                       {array(1, nullptr), array(0, args.results[0]), array(2, args.results[1]),
                        array(3, args.results[2])},
                       count);
    });
  };
  return {run, {{0, 0}, {1, 2}, {2, 3}}, partial_sums(elements)};
}

}  // namespace weft::cpu
