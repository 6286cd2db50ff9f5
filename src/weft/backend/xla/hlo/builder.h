#pragma once

#include <map>

#include "weft/backend/xla/mlir.h"
#include "weft/graph/node.h"

namespace weft::xla {

Type tensor_type(const TensorType& type);
inline Type scalar_type(std::string element) { return {"tensor", {}, std::move(element)}; }

// StableHLO's operations, with their result types worked out.
class Hlo : public Mlir {
 public:
  // `replicas` is the number of devices that run the program.
  explicit Hlo(int64_t replicas) : Mlir("stablehlo."), replicas_(replicas) {}

  int64_t replicas() const { return replicas_; }

  Value constant(const TensorType& type, const std::vector<double>& values);
  // An integer, or the zero of any type, in every element.
  Value splat(int64_t value, const Type& type);
  Value iota(const Type& type, int64_t axis);
  Value binary(std::string_view operation, const Value& a, const Value& b);
  Value binary(std::string_view operation, const Value& a, int64_t b);
  Value compare(std::string_view direction, const Value& a, const Value& b);
  Value convert(const Value& x, const std::string& element);
  Value broadcast(const Value& x, const Sizes& sizes, const Sizes& kept_axes = {});
  Value reshape(const Value& x, const Sizes& sizes);
  Value slice(const Value& x, int64_t axis, int64_t start, int64_t size);
  Value slice(const Value& x, int64_t axis, const Value& start, int64_t size);
  Value update(const Value& x, int64_t axis, const Value& start, const Value& part);
  // Puts `before` zeros first along an axis, and then cuts it or pads it to `size`.
  Value resize(const Value& x, int64_t axis, int64_t size, int64_t before = 0);
  // The body of a reduction.
  std::string combiner(std::string_view operation, const std::string& element);

  // The module's other functions: each one's text, by its name.
  std::map<std::string, std::string> functions;

 private:
  Values starts(const Value& x, int64_t axis, const Value& start);

  int64_t replicas_;
};

// The operations that have files of their own.
Value print_device_index(Hlo& hlo, const DeviceGroup& group);
Value print_split(Hlo& hlo, const op::Split& op, const Shape& shape, const Value& x);
Values print_collective(Hlo& hlo, const Node& node, const Values& operands);
Value print_ragged_all_to_all(Hlo& hlo, const Node& node, const Values& operands);
Values print_barrier(Hlo& hlo, const Values& operands);
// `body` prints one step, given its arguments.
Values print_loop(Hlo& hlo, const Node& node, Values operands,
                  const std::function<Values(const Values&)>& body);
Value print_running_sum(Hlo& hlo, int64_t axis, bool reverse, const Value& x);
Value print_logsumexp(Hlo& hlo, const Sizes& axes, const Value& x, const Type& result);
Value print_top_k(Hlo& hlo, int64_t picks, const Value& x);
Value print_sort_order(Hlo& hlo, const Value& keys);
// op::GroupedDot or op::GroupedOuter.
Value print_grouped_matmul(Hlo& hlo, const Node& node, const Values& operands,
                           const std::string& precision);
Value print_encode(Hlo& hlo, NumberFormat format, const Value& values);
Value print_decode(Hlo& hlo, NumberFormat format, const Value& words);
Value print_binade(Hlo& hlo, const Value& x);
// MLIR's name for the type of a format's values.
std::string element_of(NumberFormat format);
Value print_fold_in(Hlo& hlo, const Value& key, const Value& data);
Value print_random_uniform(Hlo& hlo, const op::RandomUniform& op, const Values& operands);

}  // namespace weft::xla
