#include <algorithm>
#include <cmath>

#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/parallel.h"

namespace weft::cpu {
namespace {

template <typename T>
Kernel reduction(op::Reduce::Kind kind, int64_t outputs, int64_t length, int64_t stride) {
  return {[=](const Arguments& args) {
    parallel_ranges(outputs, rows_per_task(length), [&](int64_t begin, int64_t end) {
      for (int64_t output = begin; output < end; ++output) {
        const T* from = args.in<T>(0) + output / stride * stride * length + output % stride;
        double result = from[0];
        for (int64_t i = 1; i < length; ++i) {
          const double value = from[i * stride];
          if (kind == op::Reduce::Kind::kSum) {
            result += value;
          } else if (value > result || std::isnan(value)) {
            result = value;
          }
        }
        args.out<T>(0)[output] = static_cast<T>(result);
      }
    });
  }};
}

}  // namespace

Kernel make_kernel(const op::Reduce& op, const Node& node) {
  const Shape& shape = node.inputs[0].shape();
  const Shape reduced = shape.only(op.axes);
  const auto make = node.types[0].dtype == DType::kInt32 ? reduction<int32_t> : reduction<float>;
  return make(op.kind, node.types[0].shape.elements(), reduced.elements(),
              shape.stride(reduced.back().axis));
}

}  // namespace weft::cpu
