// Norms, rotary embedding and gated activations: threads share out the rows.
#include <algorithm>

#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/typed.h"
#include "weft/base/arithmetic.h"

namespace weft::cpu {
namespace {

template <typename T>
CompiledKernel layer_kernel(const op::RmsNorm& op, const Node& node) {
  const int64_t width = node.inputs[1].shape().elements();
  const int64_t rows = node.types[0].shape.elements() / width;
  const auto run = [=](const Arguments& args) {
    parallel_rows(rows, width, [&](int64_t row) {
      const int64_t at = row * width;
      typed_simd<T>().rms_norm(args.in<T>(0) + at, args.in(1), op.epsilon, args.out<T>(0) + at,
                               width);
    });
  };
  return {run, {{0, 0}}};
}

template <typename T>
CompiledKernel layer_kernel(const op::RmsNormGrad& op, const Node& node) {
  constexpr int64_t kMaxPartialSums = 128;
  const int64_t width = node.inputs[1].shape().elements();
  const int64_t rows = node.types[0].shape.elements() / width;
  const int64_t grain = std::max(rows_per_task(width), ceil_div(rows, kMaxPartialSums));
  const int64_t parts = ceil_div(rows, grain);
  const auto run = [=](const Arguments& args) {
    parallel_ranges(rows, grain, [&](int64_t begin, int64_t end) {
      float* scale_gradient = args.scratch() + begin / grain * width;
      std::fill_n(scale_gradient, width, 0.0F);
      for (int64_t at = begin * width; at < end * width; at += width) {
        typed_simd<T>().rms_norm_grad(args.in<T>(0) + at, args.in(1), args.in<T>(2) + at,
                                      op.forward.epsilon, args.out<T>(0) + at, scale_gradient,
                                      width);
      }
    });
    typed_simd<float>().sum_rows(args.scratch(), parts, width, args.out(1), width);
  };
  return {run, {{0, 2}}, scratch_of("a norm's partial gradients", parts * width * kElementBytes)};
}

template <typename T>
CompiledKernel layer_kernel(const op::Rotary& op, const Node& node) {
  const int64_t pairs = node.inputs[1].shape().back().size;
  const int64_t tokens = node.inputs[1].shape().elements() / pairs;
  const int64_t width = node.types[0].shape.elements() / tokens;
  const Rotation rotation = {width / (2 * pairs), pairs, op.interleaved, op.inverse};
  const auto run = [=](const Arguments& args) {
    parallel_rows(tokens, width, [&](int64_t token) {
      typed_simd<T>().rotate(rotation, args.in<T>(0) + token * width, args.in(1) + token * pairs,
                             args.in(2) + token * pairs, args.out<T>(0) + token * width);
    });
  };
  return {run, {{0, 0}}};
}

template <typename T>
CompiledKernel layer_kernel(const op::GatedActivation& op, const Node& node) {
  const auto run = [op, elements = node.types[0].shape.elements()](const Arguments& args) {
    parallel_ranges(elements, kTaskElements, [&](int64_t at, int64_t end) {
      typed_simd<T>().gate(op.gate, args.in<T>(0) + at, args.in<T>(1) + at, args.out<T>(0) + at,
                           end - at);
    });
  };
  return {run, {{0, 0}, {0, 1}}};
}

template <typename T>
CompiledKernel layer_kernel(const op::GatedActivationGrad& op, const Node& node) {
  const auto run = [op, elements = node.types[0].shape.elements()](const Arguments& args) {
    parallel_ranges(elements, kTaskElements, [&](int64_t at, int64_t end) {
      typed_simd<T>().gate_grad(op.forward.gate, args.in<T>(0) + at, args.in<T>(1) + at,
                                args.in<T>(2) + at, args.out<T>(0) + at, args.out<T>(1) + at,
                                end - at);
    });
  };
  return {run, {{0, 2}, {0, 0}, {1, 1}}};
}

template <typename Kind>
CompiledKernel layer_kernel_for_type(const Kind& op, const Node& node) {
  return with_float_type(node.types[0].dtype,
                         [&]<typename T>(T /*element*/) { return layer_kernel<T>(op, node); });
}

}  // namespace

CompiledKernel make_kernel(const op::RmsNorm& op, const Node& node) {
  return layer_kernel_for_type(op, node);
}

CompiledKernel make_kernel(const op::RmsNormGrad& op, const Node& node) {
  return layer_kernel_for_type(op, node);
}

CompiledKernel make_kernel(const op::Rotary& op, const Node& node) {
  return layer_kernel_for_type(op, node);
}

CompiledKernel make_kernel(const op::GatedActivation& op, const Node& node) {
  return layer_kernel_for_type(op, node);
}

CompiledKernel make_kernel(const op::GatedActivationGrad& op, const Node& node) {
  return layer_kernel_for_type(op, node);
}

}  // namespace weft::cpu
