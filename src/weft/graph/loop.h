#pragma once

#include <cstdint>
#include <vector>

#include "weft/graph/remat.h"
#include "weft/graph/tensor.h"

namespace weft {

namespace op {
struct Scan;
}

// Builds a loop by tracing its body once. The body is whatever is computed between construction
// and finish(); it may use any earlier tensor, and other loops.
//
//   Loop loop(kLayers(12));
//   const Tensor x = loop.carry(embedded);
//   const Tensor y = layer(x, loop.slice(stacked_weights));
//   loop.set_next(x, y);
//   loop.finish();
//   const Tensor output = loop.last(x);
class Loop {
 public:
  explicit Loop(Dim steps, RematPolicy remat = {}, bool reverse = false);

  const Dim& steps() const { return steps_; }

  // Lets a mesh run the steps as a pipeline. `stages` factors them into repeats, stages and steps.
  void allow_pipeline(Shape stages) { stages_ = std::move(stages); }

  // Runs only the first `count` steps, an int32 scalar from outside the loop; `usually` is for
  // estimates. Nothing can be collected, and a gradient can flow only through sums into the carried
  // values. Devices that share a collective in the body must share the count.
  void run_only(const Tensor& count, double usually);

  // A value that passes from one iteration to the next, unchanged unless set_next() is called.
  Tensor carry(const Tensor& initial);
  void set_next(const Tensor& carried, const Tensor& next, Where where = {});
  // This iteration's part of a tensor that has the loop's axis.
  Tensor slice(const Tensor& stacked, Where where = {});
  // This iteration's index along the loop's axis.
  Tensor index();
  // Asks for `value` of every iteration.
  void collect(const Tensor& value);

  void finish();

  // After finish(): a carried value after the last iteration, and a collected value's stack.
  Tensor last(const Tensor& carried) const { return last_.at(carried); }
  Tensor stacked(const Tensor& collected) const { return stacks_.at(collected); }

  // For a loop that takes the place of `scan`. The first gives the body's view of each operand.
  // The second finishes with the body's outputs, and any more to collect, and gives the results.
  Tensors enter_like(const op::Scan& scan, const Tensors& operands);
  Tensors finish_like(const op::Scan& scan, const Tensors& entered, Tensors outputs);

 private:
  struct Binding {
    Tensor outer;
    Tensor inner;
  };

  Dim steps_;
  RematPolicy remat_;
  bool reverse_;
  Shape stages_;
  Tensor count_;
  double usual_steps_ = 0;
  int64_t first_order_;
  std::vector<Binding> carries_;
  std::vector<Binding> slices_;
  TensorMap next_;
  Tensors collected_;
  Tensor index_;
  TensorMap last_;
  TensorMap stacks_;
};

}  // namespace weft
