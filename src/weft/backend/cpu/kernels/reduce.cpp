#include <algorithm>
#include <array>
#include <cmath>

#include "weft/backend/cpu/bfloat16.h"
#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/base/arithmetic.h"

namespace weft::cpu {
namespace {

constexpr int64_t kStrip = 256;

// A tensor as [outer, length, stride], cut into strips of neighbours that are walked together.
struct Strips {
  Strips(const Shape& shape, const Shape& along)
      : length(along.elements()),
        stride(shape.stride(along.back().axis)),
        outer(shape.elements() / (length * stride)) {}

  // Gives each strip's first offset with the axis and without it, and its width.
  template <typename Visit>
  void for_each(const Visit& visit) const {
    const int64_t across = ceil_div(stride, kStrip);
    parallel_rows(outer * across, length * std::min(stride, kStrip), [&](int64_t strip) {
      const int64_t first = strip % across * kStrip;
      const int64_t start = strip / across * stride;
      visit(start * length + first, start + first, std::min(kStrip, stride - first));
    });
  }

  int64_t length;
  int64_t stride;
  int64_t outer;
};

// bfloat16 is rounded from a float32 total.
template <typename T>
T stored_as(double total) {
  return T(static_cast<std::conditional_t<std::is_same_v<T, BFloat16>, float, T>>(total));
}

template <typename T, typename Combine>
CompiledKernel reduction(const Strips& strips, Combine combine) {
  return {[=](const Arguments& args) {
    strips.for_each([&](int64_t source, int64_t result, int64_t width) {
      const T* from = args.in<T>(0) + source;
      if (strips.stride == 1) {
        double total = from[0];
        for (int64_t i = 1; i < strips.length; ++i) total = combine(total, from[i]);
        args.out<T>(0)[result] = stored_as<T>(total);
        return;
      }
      std::array<double, kStrip> totals;
      std::copy_n(from, width, totals.begin());
      for (int64_t i = 1; i < strips.length; ++i) {
        for (int64_t j = 0; j < width; ++j)
          totals[j] = combine(totals[j], from[i * strips.stride + j]);
      }
      for (int64_t j = 0; j < width; ++j) args.out<T>(0)[result + j] = stored_as<T>(totals[j]);
    });
  }};
}

template <typename T>
CompiledKernel reduction_of(op::Reduce::Kind kind, const Strips& strips) {
  if (kind == op::Reduce::Kind::kSum) return reduction<T>(strips, std::plus<double>());
  return reduction<T>(strips, [](double peak, double value) {
    return value > peak || std::isnan(value) ? value : peak;
  });
}

template <typename T>
CompiledKernel running_sums(const Strips& strips, bool reverse) {
  return {[=](const Arguments& args) {
    strips.for_each([&](int64_t source, int64_t /*result*/, int64_t width) {
      std::array<double, kStrip> totals;
      std::fill_n(totals.begin(), width, 0);
      for (int64_t i = 0; i < strips.length; ++i) {
        const int64_t at = source + (reverse ? strips.length - 1 - i : i) * strips.stride;
        for (int64_t j = 0; j < width; ++j)
          args.out<T>(0)[at + j] = stored_as<T>(totals[j] += args.in<T>(0)[at + j]);
      }
    });
  }};
}

}  // namespace

CompiledKernel make_kernel(const op::Reduce& op, const Node& node) {
  const Shape& shape = node.inputs[0].shape();
  const DType dtype = node.types[0].dtype;
  const auto make = dtype == DType::kInt32      ? reduction_of<int32_t>
                    : dtype == DType::kBFloat16 ? reduction_of<BFloat16>
                                                : reduction_of<float>;
  return make(op.kind, {shape, shape.only(op.axes)});
}

CompiledKernel make_kernel(const op::RunningSum& op, const Node& node) {
  const Shape& shape = node.inputs[0].shape();
  const DType dtype = node.types[0].dtype;
  const auto make = dtype == DType::kInt32      ? running_sums<int32_t>
                    : dtype == DType::kBFloat16 ? running_sums<BFloat16>
                                                : running_sums<float>;
  return make({shape, shape.only({op.axis})}, op.reverse);
}

}  // namespace weft::cpu
