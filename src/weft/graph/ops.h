#pragma once

#include <string>
#include <vector>

#include "weft/base/text.h"
#include "weft/graph/tensor.h"

// The operations that models are written in. Operands are matched by axis name, so the order of a
// tensor's axes never changes what is computed.
namespace weft {

// A tensor or a number, with the line that passed it. A number takes the other operand's type.
struct Operand {
  Operand(Tensor value, const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : tensor(std::move(value)), where(file, line) {}
  Operand(double value, const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : number(value), where(file, line) {}

  Tensor tensor;
  double number = 0;
  Where where;
};

// Sources.
Tensor input(std::string name, TensorType type);
Tensor constant(TensorType type, std::vector<double> values, Where where = {});
Tensor scalar(double value, DType dtype = DType::kFloat32);
Tensor zeros(const TensorType& type);
Tensor iota(Dim dim);
// Whether `x` is plainly what zeros() makes.
bool is_zeros(const Tensor& x);

// Elementwise. The result has every axis of its operands.
Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
Tensor operator/(const Operand& a, const Operand& b);
Tensor operator-(const Operand& x);
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);
Tensor power(const Operand& base, const Operand& exponent);
Tensor exp(const Tensor& x, Where where = {});
Tensor log(const Tensor& x, Where where = {});
Tensor sqrt(const Tensor& x, Where where = {});
Tensor tanh(const Tensor& x, Where where = {});
Tensor sigmoid(const Tensor& x, Where where = {});
Tensor sin(const Tensor& x, Where where = {});
Tensor cos(const Tensor& x, Where where = {});
Tensor erf_inv(const Tensor& x, Where where = {});
Tensor to_float(const Tensor& x, Where where = {});
// Of int32 that are not negative.
Tensor quotient(const Tensor& x, int64_t divisor);
Tensor remainder(const Tensor& x, int64_t divisor);
// cap * tanh(x / cap), or x if the cap is 0.
Tensor soft_capped(const Tensor& x, double cap);
// The binary cross-entropy of sigmoid(logits) against `label`, without overflow.
Tensor sigmoid_cross_entropy(const Tensor& logits, double label);
// Between float types. Other operations compute in float32 where their operands' types differ.
Tensor convert(const Tensor& x, DType dtype, Where where = {});
// A float as float32; an integer as it is.
Tensor widened(const Tensor& x);

// Conditions are int32 tensors of 0 and 1.
Tensor less(const Operand& a, const Operand& b);
Tensor equal(const Operand& a, const Operand& b);
Tensor logical_not(const Tensor& condition);
Tensor select(const Tensor& condition, const Operand& if_true, const Operand& if_false);

// Contractions and reductions.
Tensor dot(const Tensor& a, const Tensor& b, const Axes& axes, Where where = {});
Tensor dot(const Tensor& a, const Tensor& b, Axis axis, Where where = {});
// Keeps the float32 in which the matmul is summed.
Tensor wide_dot(const Tensor& a, const Tensor& b, const Axes& axes, Where where = {});
// In full float32, whatever matmul_precision says.
Tensor exact_dot(const Tensor& a, const Tensor& b, const Axes& axes, Where where = {});
Tensor sum(const Tensor& x, const Axes& axes, Where where = {});
Tensor sum_all(const Tensor& x);
Tensor mean(const Tensor& x, Axis axis, Where where = {});
Tensor max(const Tensor& x, const Axes& axes, Where where = {});

Tensor softmax(const Tensor& x, Axis axis, Where where = {});
// Each element plus all before it.
Tensor running_sum(const Tensor& x, Axis axis, Where where = {});
// The indices along `axis` of the largest values, largest first. A tie goes to the earlier.
Tensor top_k(const Tensor& x, Axis axis, Dim picks, Where where = {});
// The indices that put a vector of int32 in rising order. Equal values keep their order.
Tensor sort_order(const Tensor& keys, Where where = {});

// Axes.
Tensor broadcast_to(const Tensor& x, const Shape& shape, Where where = {});
// Orders the axes so that `innermost` come last.
Tensor move_last(const Tensor& x, const Axes& innermost, Where where = {});
Tensor rename(const Tensor& x, Axis from, Axis to, Where where = {});
Tensor split_axis(const Tensor& x, Axis axis, const Shape& parts, Where where = {});
Tensor merge_axes(const Tensor& x, const Axes& parts, Axis axis, Where where = {});

// Lays parts end to end along an axis, and cuts one into parts of these sizes.
Tensor concatenate(const Tensors& parts, Axis axis, Where where = {});
Tensors cut(const Tensor& x, Axis axis, const std::vector<int64_t>& sizes, Where where = {});

// Indexing. `start` is an int32 scalar.
Tensor take(const Tensor& table, Axis axis, const Tensor& indices, Where where = {});
Tensor slice(const Tensor& x, Dim window, const Operand& start);
Tensor update_slice(const Tensor& x, Axis axis, const Tensor& update, const Operand& start);
// One index of `axis`, which goes away.
Tensor pick(const Tensor& x, Axis axis, const Operand& index);

// Random numbers.
Tensor random_key(uint64_t seed);
Tensor fold_in(const Tensor& key, const Operand& data);
Tensor fold_in(const Tensor& key, const std::string& name);
// With `first_index`, these are later values of the sequence that the key gives.
Tensor random_uniform(const Tensor& key, const Shape& shape, int64_t first_index = 0,
                      Where where = {});

// Annotations: the value itself is unchanged.
struct LogicalAxis {
  Axis axis;
  // What logical_axis_rules call it on this tensor. Of "a|b", the first that has a rule counts.
  std::string name;
};
using LogicalAxes = std::vector<LogicalAxis>;
Tensor with_logical_axes(const Tensor& x, const LogicalAxes& names, Where where = {});
Tensor checkpoint_name(const Tensor& x, std::string remat_name);
Tensor stop_gradient(const Tensor& x);
Tensor to_host(const Tensor& x);
Tensor to_device(const Tensor& x);

}  // namespace weft
