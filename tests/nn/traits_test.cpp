#include "weft/nn/traits.h"

#include <gtest/gtest.h>

#include "weft/nn/layers.h"

namespace weft::testing {
namespace {

class TokenOrder : public ::testing::Test {
 protected:
  bool matters_to(const Tensor& y) const { return depends_on_token_order(y, first_node_, false); }

  // Sums `body` over the slices of x along that axis.
  Tensor summed_along(Axis axis, const std::function<Tensor(const Tensor&)>& body) const {
    Loop loop(x_.shape().dim(axis));
    const Tensor total = loop.carry(zeros({DType::kFloat32, x_.shape().without({axis})}));
    loop.set_next(total, total + body(loop.slice(x_)));
    loop.finish();
    return loop.last(total);
  }

  // What comes before a layer is not judged.
  const Tensor x_ =
      running_sum(input("x", {DType::kFloat32, {kBatch(2), kLength(4), kEmbed(6)}}), kLength);
  const int64_t first_node_ = next_node_order();
};

TEST_F(TokenOrder, MattersToWhateverGoesByAnIndexInTheRow) {
  EXPECT_TRUE(matters_to(running_sum(x_, kLength)));
  EXPECT_TRUE(matters_to(slice(x_, kLength(2), 1)));
  EXPECT_TRUE(matters_to(update_slice(x_, kLength, scalar(0), 0)));
  EXPECT_TRUE(matters_to(concatenate({x_, x_}, kLength)));
  EXPECT_TRUE(matters_to(cut(x_, kLength, {1, 3})[1]));
  EXPECT_TRUE(matters_to(take(x_, kLength, iota(kHeads(2)))));
  EXPECT_TRUE(matters_to(top_k(x_, kLength, kHeads(2))));
  EXPECT_TRUE(matters_to(x_ * to_float(iota(kLength(4)))));
  EXPECT_TRUE(matters_to(rename(x_, kLength, kKvLength) * to_float(iota(kKvLength(4)))));
  EXPECT_TRUE(matters_to(x_ * constant({DType::kFloat32, {kLength(4)}}, {1, 2, 3, 4})));
  EXPECT_TRUE(matters_to(x_ + input("by_index", {DType::kFloat32, {kLength(4)}})));
  EXPECT_TRUE(matters_to(x_ * random_uniform(random_key(0), x_.shape())));
  EXPECT_TRUE(matters_to(running_sum(rename(x_, kLength, kHeads), kHeads)));
  EXPECT_TRUE(matters_to(split_axis(x_, kLength, {kHeads(2), kLength(2)})));
  EXPECT_TRUE(matters_to(summed_along(kLength, [](const Tensor& x) { return x; })));
  EXPECT_TRUE(
      matters_to(summed_along(kEmbed, [](const Tensor& x) { return running_sum(x, kLength); })));
}

TEST_F(TokenOrder, DoesNotMatterToWhatTreatsAllTokensAlike) {
  EXPECT_FALSE(matters_to(x_ - mean(x_, kLength)));
  EXPECT_FALSE(matters_to(dot(x_, rename(x_, kLength, kKvLength), kEmbed)));
  EXPECT_FALSE(matters_to(running_sum(slice(x_, kEmbed(3), 1), kEmbed)));
  EXPECT_FALSE(matters_to(concatenate(cut(x_, kEmbed, {2, 4}), kEmbed)));
  EXPECT_FALSE(matters_to(split_axis(x_, kEmbed, {kHeads(2), kHeadDim(3)})));
  EXPECT_FALSE(matters_to(take(iota(kHeads(6)), kHeads, top_k(x_, kEmbed, kMlp(2)))));
  EXPECT_FALSE(matters_to(summed_along(kEmbed, [](const Tensor& x) { return x * x; })));
}

}  // namespace
}  // namespace weft::testing
