#include "weft/graph/ops.h"

#include <algorithm>
#include <cmath>

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/random.h"
#include "weft/graph/type_rules.h"

namespace weft {
namespace {

Tensor to_tensor(const Operand& operand, DType dtype) {
  if (operand.tensor) return operand.tensor;
  if (dtype == DType::kInt32 && operand.number != std::trunc(operand.number)) {
    fail("{}:{}: {} is not an int32", operand.where.file, operand.where.line, operand.number);
  }
  return scalar(operand.number, dtype);
}

Tensors to_tensors(const Operand& a, const Operand& b) {
  const DType dtype = a.tensor ? a.tensor.dtype() : b.tensor ? b.tensor.dtype() : DType::kFloat32;
  return {to_tensor(a, dtype), to_tensor(b, dtype)};
}

// An operand that has every axis keeps its order, so that only the smaller ones are rearranged.
Shape common_shape(const Tensors& operands) {
  Shape shape;
  for (const Tensor& operand : operands) {
    check_shared_sizes(shape, operand.shape());
    if (shape.covers(operand.shape())) continue;
    shape = operand.shape().covers(shape) ? operand.shape()
                                          : shape + operand.shape().without(shape.axes());
  }
  return shape;
}

Tensors in_one_float_type(Tensors operands) {
  const auto is_wide = [](const Tensor& x) { return x.dtype() == DType::kFloat32; };
  if (std::any_of(operands.begin(), operands.end(), is_wide)) {
    for (Tensor& operand : operands) operand = widened(operand);
  }
  return operands;
}

Tensor elementwise(Fn fn, Tensors operands, Where where) {
  operands = in_one_float_type(std::move(operands));
  const Shape shape =
      checked("elementwise", operands, where, [&] { return common_shape(operands); });
  for (Tensor& operand : operands) operand = broadcast_to(operand, shape, where);
  return emit(op::Elementwise{fn}, std::move(operands), where)[0];
}

Tensor binary(Fn fn, const Operand& a, const Operand& b) {
  return elementwise(fn, to_tensors(a, b), a.where);
}

bool is_scalar_one(const Tensor& x) {
  const auto* value = x.node().as<op::Constant>();
  return value != nullptr && x.shape().rank() == 0 && value->values[0] == 1;
}

Tensor reshape(const Tensor& x, const Shape& shape, Where where) {
  if (x.node().is<op::Reshape>() && x.node().inputs[0].shape() == shape) return x.node().inputs[0];
  return shape == x.shape() ? x : emit(op::Reshape{shape}, {x}, where)[0];
}

Tensor reduce(op::Reduce::Kind kind, const Tensor& x, const Axes& axes, Where where) {
  return axes.empty() ? x : emit(op::Reduce{kind, axes}, {x}, where)[0];
}

}  // namespace

Tensor input(std::string name, TensorType type) {
  return emit(op::Input{std::move(type), std::move(name)}, {})[0];
}

Tensor constant(TensorType type, std::vector<double> values, Where where) {
  return emit(op::Constant{std::move(type), std::move(values)}, {}, where)[0];
}

Tensor scalar(double value, DType dtype) { return constant({dtype, {}}, {value}); }
Tensor zeros(const TensorType& type) { return broadcast_to(scalar(0, type.dtype), type.shape); }
Tensor iota(Dim dim) { return emit(op::Iota{dim}, {})[0]; }

bool is_zeros(const Tensor& x) {
  if (x.node().is<op::Broadcast>()) return is_zeros(x.node().inputs[0]);
  const auto* value = x.node().as<op::Constant>();
  return value != nullptr && value->values == std::vector<double>{0};
}

Tensor operator+(const Operand& a, const Operand& b) { return binary(Fn::kAdd, a, b); }
Tensor operator-(const Operand& a, const Operand& b) { return binary(Fn::kSubtract, a, b); }
Tensor operator/(const Operand& a, const Operand& b) { return binary(Fn::kDivide, a, b); }
Tensor operator-(const Operand& x) { return x * -1; }

// Backward passes start from a cotangent of 1; dropping it saves a pass over whole gradients.
Tensor operator*(const Operand& a, const Operand& b) {
  const Tensors operands = to_tensors(a, b);
  if (operands[0].dtype() == operands[1].dtype()) {
    if (is_scalar_one(operands[0])) return operands[1];
    if (is_scalar_one(operands[1])) return operands[0];
  }
  return elementwise(Fn::kMultiply, operands, a.where);
}

Tensor maximum(const Operand& a, const Operand& b) { return binary(Fn::kMaximum, a, b); }
Tensor minimum(const Operand& a, const Operand& b) { return binary(Fn::kMinimum, a, b); }
Tensor power(const Operand& base, const Operand& exponent) {
  return binary(Fn::kPower, base, exponent);
}

Tensor exp(const Tensor& x, Where where) { return elementwise(Fn::kExp, {x}, where); }
Tensor log(const Tensor& x, Where where) { return elementwise(Fn::kLog, {x}, where); }
Tensor sqrt(const Tensor& x, Where where) { return elementwise(Fn::kSqrt, {x}, where); }
Tensor tanh(const Tensor& x, Where where) { return elementwise(Fn::kTanh, {x}, where); }
Tensor sigmoid(const Tensor& x, Where where) { return elementwise(Fn::kSigmoid, {x}, where); }
Tensor sin(const Tensor& x, Where where) { return elementwise(Fn::kSin, {x}, where); }
Tensor cos(const Tensor& x, Where where) { return elementwise(Fn::kCos, {x}, where); }
Tensor erf_inv(const Tensor& x, Where where) { return elementwise(Fn::kErfInv, {x}, where); }
Tensor to_float(const Tensor& x, Where where) { return elementwise(Fn::kToFloat, {x}, where); }

Tensor quotient(const Tensor& x, int64_t divisor) {
  return binary(Fn::kQuotient, x, static_cast<double>(divisor));
}

Tensor remainder(const Tensor& x, int64_t divisor) {
  return x - quotient(x, divisor) * static_cast<double>(divisor);
}

// The stable form has a kink at 0 that the function lacks, so the derivative is stated.
Tensor sigmoid_cross_entropy(const Tensor& logits, double label) {
  const Tensor x = stop_gradient(logits);
  return maximum(x, 0) + log(1 + exp(minimum(-x, x))) - x * label +
         (logits - x) * (sigmoid(x) - label);
}

Tensor soft_capped(const Tensor& x, double cap) { return cap == 0 ? x : tanh(x * (1 / cap)) * cap; }

Tensor convert(const Tensor& x, DType dtype, Where where) {
  if (x.dtype() == dtype) return x;
  if (is_float(x.dtype()) && is_scalar_one(x)) return scalar(1, dtype);
  return emit(op::Convert{dtype}, {x}, where)[0];
}

Tensor widened(const Tensor& x) { return is_float(x.dtype()) ? convert(x, DType::kFloat32) : x; }

Tensor less(const Operand& a, const Operand& b) { return binary(Fn::kLess, a, b); }
Tensor equal(const Operand& a, const Operand& b) { return binary(Fn::kEqual, a, b); }
Tensor logical_not(const Tensor& condition) { return equal(condition, 0); }

Tensor select(const Tensor& condition, const Operand& if_true, const Operand& if_false) {
  const Tensors choices = to_tensors(if_true, if_false);
  return elementwise(Fn::kSelect, {condition, choices[0], choices[1]}, if_true.where);
}

Tensor dot(const Tensor& a, const Tensor& b, const Axes& axes, Where where) {
  return emit(op::Dot{axes}, in_one_float_type({a, b}), where)[0];
}

Tensor wide_dot(const Tensor& a, const Tensor& b, const Axes& axes, Where where) {
  return emit(op::Dot{axes, true}, in_one_float_type({a, b}), where)[0];
}

Tensor exact_dot(const Tensor& a, const Tensor& b, const Axes& axes, Where where) {
  return emit(op::Dot{axes, false, true}, {widened(a), widened(b)}, where)[0];
}

Tensor dot(const Tensor& a, const Tensor& b, Axis axis, Where where) {
  return dot(a, b, Axes{axis}, where);
}

Tensor sum(const Tensor& x, const Axes& axes, Where where) {
  return reduce(op::Reduce::Kind::kSum, x, axes, where);
}

Tensor sum_all(const Tensor& x) { return sum(x, x.shape().axes()); }

Tensor mean(const Tensor& x, Axis axis, Where where) {
  const Tensor total = sum(x, {axis}, where);
  return total / static_cast<double>(x.shape().size(axis));
}

Tensor max(const Tensor& x, const Axes& axes, Where where) {
  return reduce(op::Reduce::Kind::kMax, x, axes, where);
}

Tensor softmax(const Tensor& x, Axis axis, Where where) {
  const Tensor weights = exp(x - max(stop_gradient(x), {axis}, where));
  return weights / sum(weights, {axis});
}

Tensor running_sum(const Tensor& x, Axis axis, Where where) {
  return emit(op::RunningSum{axis, false}, {x}, where)[0];
}

Tensor top_k(const Tensor& x, Axis axis, Dim picks, Where where) {
  return emit(op::TopK{picks}, {move_last(widened(stop_gradient(x)), {axis}, where)}, where)[0];
}

Tensor sort_order(const Tensor& keys, Where where) {
  return emit(op::SortOrder{}, {keys}, where)[0];
}

Tensor concatenate(const Tensors& parts, Axis axis, Where where) {
  Tensors arranged = in_one_float_type(parts);
  for (Tensor& part : arranged) {
    const Shape shape = checked("concatenate", parts, where, [&] {
      return parts[0].shape().replaced(axis, {part.shape().dim(axis)});
    });
    part = broadcast_to(part, shape, where);
  }
  return emit(op::Join{axis}, std::move(arranged), where)[0];
}

Tensors cut(const Tensor& x, Axis axis, const std::vector<int64_t>& sizes, Where where) {
  op::Cut parts = {axis};
  for (const int64_t size : sizes) parts.parts.push_back(axis(size));
  return emit(parts, {x}, where);
}

Tensor broadcast_to(const Tensor& x, const Shape& shape, Where where) {
  if (x.shape() == shape) return x;
  const bool is_chain = x.node().is<op::Broadcast>() && shape.covers(x.shape()) &&
                        shape.ordered(x.shape().axes()) == x.shape();
  if (is_chain) return broadcast_to(x.node().inputs[0], shape, where);
  return emit(op::Broadcast{shape}, {x}, where)[0];
}

Tensor move_last(const Tensor& x, const Axes& innermost, Where where) {
  const Shape inner =
      checked("move_last", {x}, where, [&] { return x.shape().ordered(innermost); });
  return broadcast_to(x, x.shape().without(innermost) + inner, where);
}

Tensor rename(const Tensor& x, Axis from, Axis to, Where where) {
  const int64_t size = checked("rename", {x}, where, [&] { return x.shape().size(from); });
  return split_axis(x, from, {to(size)}, where);
}

Tensor split_axis(const Tensor& x, Axis axis, const Shape& parts, Where where) {
  return reshape(
      x, checked("split_axis", {x}, where, [&] { return x.shape().replaced(axis, parts); }), where);
}

Tensor merge_axes(const Tensor& x, const Axes& parts, Axis axis, Where where) {
  const Shape joined = checked("merge_axes", {x}, where, [&] { return x.shape().ordered(parts); });
  const Shape with_first = x.shape().without(Axes(parts.begin() + 1, parts.end()));
  return reshape(broadcast_to(x, with_first.replaced(parts[0], joined), where),
                 with_first.replaced(parts[0], {axis(joined.elements())}), where);
}

Tensor take(const Tensor& table, Axis axis, const Tensor& indices, Where where) {
  const Shape outer =
      checked("take", {table}, where, [&] { return table.shape().ordered({axis}); });
  const Tensor rows = broadcast_to(table, outer + table.shape().without({axis}), where);
  return emit(op::Gather{}, {rows, indices}, where)[0];
}

Tensor slice(const Tensor& x, Dim window, const Operand& start) {
  return emit(op::Slice{window}, {x, to_tensor(start, DType::kInt32)}, start.where)[0];
}

Tensor update_slice(const Tensor& x, Axis axis, const Tensor& update, const Operand& start) {
  const Shape window = checked("update_slice", {x, update}, start.where, [&] {
    return x.shape().replaced(axis,
                              {update.shape().has(axis) ? update.shape().dim(axis) : axis(1)});
  });
  return emit(op::UpdateSlice{axis},
              {x, broadcast_to(update, window, start.where), to_tensor(start, DType::kInt32)},
              start.where)[0];
}

Tensor pick(const Tensor& x, Axis axis, const Operand& index) {
  return split_axis(slice(x, axis(1), index), axis, {}, index.where);
}

Tensor random_key(uint64_t seed) {
  const RandomKey words = split_words(seed);
  return constant(random_key_type(), {static_cast<double>(static_cast<int32_t>(words[0])),
                                      static_cast<double>(static_cast<int32_t>(words[1]))});
}

Tensor fold_in(const Tensor& key, const Operand& data) {
  return emit(op::FoldIn{}, {key, to_tensor(data, DType::kInt32)}, data.where)[0];
}

Tensor fold_in(const Tensor& key, const std::string& name) {
  const RandomKey words = split_words(checksum(name));
  return fold_in(fold_in(key, static_cast<int32_t>(words[0])), static_cast<int32_t>(words[1]));
}

Tensor random_uniform(const Tensor& key, const Shape& shape, int64_t first_index, Where where) {
  Tensors operands(1 + shape.rank(), scalar(0, DType::kInt32));
  operands[0] = key;
  return emit(op::RandomUniform{shape, shape, first_index}, std::move(operands), where)[0];
}

Tensor with_logical_axes(const Tensor& x, const LogicalAxes& names, Where where) {
  Strings logical(x.shape().rank());
  checked("label", {x}, where, [&] {
    for (const LogicalAxis& named : names) logical[x.shape().index_of(named.axis)] = named.name;
  });
  return emit(op::Label{"", std::move(logical)}, {x}, where)[0];
}

Tensor checkpoint_name(const Tensor& x, std::string remat_name) {
  return emit(op::Label{std::move(remat_name), {}}, {x})[0];
}

Tensor stop_gradient(const Tensor& x) { return emit(op::StopGradient{}, {x})[0]; }
Tensor to_host(const Tensor& x) { return emit(op::Transfer{true}, {x})[0]; }
Tensor to_device(const Tensor& x) { return emit(op::Transfer{false}, {x})[0]; }

}  // namespace weft
