#include <gtest/gtest.h>

#include "support/bench.h"
#include "support/scatter_add.h"
#include "support/tags.h"
#include "weft/graph/autodiff.h"
#include "weft/graph/composites.h"
#include "weft/graph/loop.h"

namespace weft::testing {
namespace {

class Gradient : public ::testing::Test {
 protected:
  // Compares each element's gradient with a central difference, for a random mix of y's elements.
  void check(const Tensor& y, const Tensors& inputs) {
    constexpr float kStep = 1.0F / 256;
    const Tensor loss = sum_all(y * bench_.uniform(y.shape(), 0.5F, 1.5F));
    const std::vector<Values> gradients =
        bench_.run_all(value_and_gradients({loss}, inputs).gradients);
    const WithBackend quick_to_compile("");
    for (size_t i = 0; i < inputs.size(); ++i) {
      Values differences;
      for (float& element : bench_.contents(inputs[i])) {
        const float original = element;
        element = original + kStep;
        const float above = bench_.run(loss)[0];
        element = original - kStep;
        differences.push_back((above - bench_.run(loss)[0]) / (2 * kStep));
        element = original;
      }
      // Rounding the loss, over the step, leaves about this much in a difference.
      EXPECT_LT(relative_error(gradients[i], differences), 2e-3) << "input " << i;
    }
  }

  Bench bench_;
  const Shape shape_ = {kA(2), kB(3)};
  const Tensor x_ = bench_.floats(shape_, {0.3F, -0.7F, 0.5F, -0.2F, 0.8F, -0.4F});
  const Tensor positive_ = bench_.floats(shape_, {0.6F, 1.4F, 0.9F, 1.7F, 0.7F, 1.1F});
};

SUITE_ON_XLA(Gradient);

TEST_F(Gradient, OfFunctionsOfOneOperand) {
  for (const Tensor& y : {exp(x_), tanh(x_), sigmoid(x_), sin(x_), cos(x_), erf_inv(x_), -x_})
    check(y, {x_});
  for (const Tensor& y : {log(positive_), sqrt(positive_)}) check(y, {positive_});
}

TEST_F(Gradient, OfFunctionsOfTwoOperands) {
  const Tensor& a = x_;
  const Tensor& b = positive_;
  for (const Tensor& y : {a + b, a - b, a * b, a / b, power(b, a), maximum(a, b), minimum(a, b),
                          select(less(a, 0), a, b)}) {
    check(y, {a, b});
  }
}

TEST_F(Gradient, OfRearrangements) {
  check(broadcast_to(x_, {kB(3), kC(2), kA(2)}), {x_});
  check(merge_axes(x_, {kB, kA}, kC), {x_});
  check(checkpoint_name(with_logical_axes(x_, {{kA, "embed"}}), "kept"), {x_});
}

TEST_F(Gradient, OfContractionsAndReductions) {
  const Tensor weights = bench_.uniform({kC(2), kB(3), kD(2)});
  const Tensor batched = bench_.uniform({kB(3), kC(2), kA(2)});
  check(dot(x_, weights, kB), {x_, weights});
  check(dot(x_, batched, kB), {x_, batched});
  check(sum(x_, {kA}), {x_});
  check(max(x_, {kB}), {x_});
}

TEST_F(Gradient, OfIndexing) {
  const Tensor picks = bench_.ints({kC(4)}, {2, 0, 2, 5});
  const Tensor updates = bench_.uniform({kA(2), kC(4)});
  const Tensor patch = bench_.uniform({kA(2), kB(2)});
  check(take(x_, kB, picks), {x_});
  check(scatter_add(x_, kB, picks, updates), {x_, updates});
  check(slice(x_, kB(2), 1), {x_});
  check(update_slice(x_, kB, patch, 1), {x_, patch});
}

TEST_F(Gradient, StopsWhereAsked) {
  const Tensor loss = sum_all(x_ * stop_gradient(x_));
  EXPECT_EQ(bench_.run(value_and_gradients({loss}, {x_}).gradients[0]), bench_.contents(x_));
}

TEST_F(Gradient, OfNestedLoopsUnderEachKindOfPolicy) {
  const Tensor start = bench_.uniform({kC(2)});
  const Tensor shared = bench_.uniform({kC(2)});
  for (const RematPolicy& policy :
       {RematPolicy(), RematPolicy::keeping_only({}), RematPolicy::keeping_only({"kept"})}) {
    Loop outer(kA(2), policy);
    const Tensor state = outer.carry(start);
    const Tensor row = outer.slice(x_);
    Loop inner(kB(3), policy, true);
    const Tensor value = inner.carry(state);
    inner.set_next(value, tanh(checkpoint_name(value * shared, "kept") + inner.slice(row)));
    inner.finish();
    const Tensor output = inner.last(value) * state;
    outer.set_next(state, inner.last(value));
    outer.collect(output);
    outer.finish();
    check(outer.stacked(output) + outer.last(state), {start, shared, x_});
  }
}

TEST_F(Gradient, OfLayerComposites) {
  const Tensor scale = bench_.uniform({kB(3)});
  check(rms_norm(x_, scale, 0.01F), {x_, scale});
  for (const Gate gate : {Gate::kSilu, Gate::kGelu})
    check(gated_activation(gate, x_, positive_), {x_, positive_});
  check(sum_of_squares(x_), {x_});
  const Tensor heads = bench_.uniform({kA(2), kB(2), kC(4)});
  const Tensor angles = bench_.uniform({kA(2), kD(2)});
  for (const bool interleaved : {false, true}) {
    const Tensor rotated = rotary(heads, kB, kC, {cos(angles), sin(angles), kD, interleaved});
    check(rotated, {heads});
    check(rotated, {angles});
  }
}

TEST_F(Gradient, OfCrossEntropy) {
  const Tensor projection = bench_.uniform({kB(3), kC(5)});
  const Tensor targets = bench_.ints({kA(2)}, {4, 1});
  check(
      cross_entropy(x_, projection, kB, targets, bench_.floats({kA(2)}, {0.5F, 2}), {0.1F, 2}).loss,
      {x_, projection});
}

TEST_F(Gradient, OfAttention) {
  const AttentionAxes axes = {{"batch"}, kA, kB, {"keys"}, kC, kD};
  const Tensor query = bench_.uniform({axes.batch(1), kA(5), kB(2), kD(2)});
  const Tensor key = bench_.uniform({axes.batch(1), axes.kv_length(5), kC(1), kD(2)});
  const Tensor value = bench_.uniform(key.shape());
  const auto places = [&](Axis axis) {
    return SegmentsAndPositions{bench_.ints({axis(5)}, {1, 1, 1, 2, 0}),
                                bench_.ints({axis(5)}, {0, 1, 2, 0, 0})};
  };
  check(attention(query, key, value, places(kA), places(axes.kv_length), axes),
        {query, key, value});
}

}  // namespace
}  // namespace weft::testing
