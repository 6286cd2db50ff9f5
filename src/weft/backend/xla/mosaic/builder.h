#pragma once

#include "weft/backend/xla/mlir.h"
#include "weft/graph/node.h"

namespace weft::xla {

// The operations of a TPU kernel. Vectors have two axes: sublanes, then lanes.
class Mosaic : public Mlir {
 public:
  static constexpr int64_t kLanes = 128;

  // With `is_exact`, float32 matrices are not rounded to bfloat16 for their matmuls.
  explicit Mosaic(bool is_exact) : Mlir("stable_mosaic."), is_exact_(is_exact) {}

  Value integer(int64_t value, const char* type = "i32");
  Value splat(double value, const Type& type);
  // An operation of the arith dialect. A row is repeated to match a matrix.
  Value arith(const std::string& operation, const Value& a, const Value& b);
  Value math(const std::string& function, const Value& x);
  Value equal(const Value& a, const Value& b) { return compare(0, a, b); }
  Value at_most(const Value& a, const Value& b) { return compare(3, a, b); }

  Value select(const Value& condition, const Value& if_true, double if_false);
  Value narrowed(const Value& x, const std::string& element);
  Value transposed(const Value& x);
  Value broadcast(const Value& x, const Sizes& sizes);
  // A row as a column, repeated to `width`.
  Value as_column(const Value& row, int64_t width);
  // To a row, by `add` or `maximumf`.
  Value reduce_rows(const std::string& kind, const Value& x);
  // Contracts one axis of each, in float32.
  Value product(const Value& a, int a_axis, const Value& b, int b_axis);

  // A block's last two axes; its others have size 1.
  Value load(const Value& block);
  void store(const Value& block, const Value& x);
  Value look_up(const Value& table, const Value& index);
  void when(const Value& condition, const std::function<void()>& body);

 private:
  Value compare(int predicate, const Value& a, const Value& b);

  Value reshaped(const Value& x, const Sizes& sizes);

  bool is_exact_;
};

// A kernel runs once for each point of a grid, in row-major order, on one block of each array.
struct MosaicKernel {
  // From the grid's indices, and then the table, to a block's index along each axis.
  using IndexMap = std::function<Values(Mosaic&, const Values& point)>;
  struct Window {
    TensorType array;
    Sizes block;
    IndexMap index;
  };

  std::string name;
  Sizes grid;
  int parallel_axes;   // The first ones, whose points share nothing.
  int64_t table_size;  // The first operand is a table of int32, in scalar memory.
  std::vector<Window> inputs;
  std::vector<Window> outputs;
  std::vector<Sizes> scratch;  // Of float32, kept from point to point.
  // `blocks` are the inputs', the outputs', and the scratch.
  std::function<void(Mosaic&, const Values& point, const Values& blocks)> body;
  bool is_exact;
  int64_t flops;  // For the scheduler.

  op::Kernel call() const;
};

}  // namespace weft::xla
