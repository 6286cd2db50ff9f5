#include <cmath>

#include "support/bench.h"
#include "support/errors.h"
#include "support/platform.h"
#include "support/scatter_add.h"
#include "support/tags.h"
#include "weft/base/random.h"
#include "weft/graph/loop.h"
#include "weft/graph/node.h"

namespace weft::testing {
namespace {

class Ops : public ::testing::Test {
 protected:
  Tensor matrix() { return bench_.floats({kA(2), kB(3)}, {1, 2, 3, 4, 5, 6}); }
  Tensor transposed() { return bench_.floats({kB(3), kA(2)}, {1, 4, 2, 5, 3, 6}); }

  Bench bench_;
};

SUITE_ON_XLA(Ops);

TEST_F(Ops, BroadcastByName) {
  EXPECT_THAT(bench_.run(matrix() + transposed()), ElementsAre(2, 4, 6, 8, 10, 12));
  EXPECT_THAT(bench_.run(matrix() * bench_.floats({kA(2)}, {1, 10})),
              ElementsAre(1, 2, 3, 40, 50, 60));
}

TEST_F(Ops, ConstantsCompareWithTheirSigns) {
  const Tensor zero = iota(kA(1));
  EXPECT_THAT(bench_.run(less(-1, zero - zero) + bench_.ints({kB(1)}, {0})), ElementsAre(1));
  EXPECT_THAT(bench_.run(less(scalar(3, DType::kInt32), -2) + bench_.ints({kB(1)}, {0})),
              ElementsAre(0));
}

TEST_F(Ops, RankSortAndAddUp) {
  const Tensor scores = bench_.floats({kB(5), kA(1)}, {3, 7, -INFINITY, 7, 5});
  EXPECT_THAT(bench_.run(top_k(scores, kB, kC(3))), ElementsAre(1, 3, 4));
  const Tensor keys = bench_.ints({kA(5)}, {7, -1, 7, 0, 5});
  EXPECT_THAT(bench_.run(sort_order(keys)), ElementsAre(1, 3, 4, 0, 2));
  EXPECT_THAT(bench_.run(remainder(keys + 1, 3)), ElementsAre(2, 0, 2, 1, 0));
  EXPECT_THAT(bench_.run(running_sum(matrix(), kB)), ElementsAre(1, 3, 6, 4, 9, 15));
  EXPECT_THAT(bench_.run(emit(op::RunningSum{kA, true}, {matrix()})[0]),
              ElementsAre(5, 7, 9, 4, 5, 6));
}

TEST_F(Ops, ContractByNameInAnyLayout) {
  const Tensor weights = bench_.floats({kC(2), kB(3)}, {1, 0, 1, 0, 1, 0});
  for (const Tensor& x : {matrix(), transposed()}) {
    EXPECT_THAT(bench_.run(dot(x, weights, kB)), ElementsAre(4, 2, 10, 5));
    EXPECT_THAT(bench_.run(dot(x, matrix(), kB)), ElementsAre(14, 77));
    EXPECT_THAT(bench_.run(dot(x, matrix(), {kA, kB})), ElementsAre(91));
  }
}

TEST_F(Ops, ProductsEqualSumsOfProducts) {
  for_seeds(60, [](uint32_t seed) {
    Bench bench(seed);
    const Shape all = {kA(bench.between(1, 5)), kB(bench.between(1, 40)), kC(bench.between(1, 40)),
                       kD(bench.between(1, 19))};
    const auto shuffled = [&](Axes axes) {
      std::shuffle(axes.begin(), axes.end(), std::mt19937(bench.between(0, 999)));
      return bench.uniform(all.ordered(axes));
    };
    const Tensor x = shuffled({kA, kB, kC});
    const Tensor y = shuffled({kA, kC, kD});
    const Axes axes = seed % 2 == 0 ? Axes{kC} : Axes{kA, kC};
    const Tensor product = dot(x, y, axes);
    const Values expected = bench.run(broadcast_to(sum(x * y, axes), product.shape()));
    return relative_error(bench.run(product), expected, 1) < 2e-6 ? "" : product.type().to_string();
  });
}

TEST_F(Ops, Reduce) {
  EXPECT_THAT(bench_.run(sum(matrix(), {kA})), ElementsAre(5, 7, 9));
  EXPECT_THAT(bench_.run(max(-matrix(), {kB})), ElementsAre(-1, -4));
  EXPECT_THAT(bench_.run(mean(transposed(), kB)), ElementsAre(2, 5));
  EXPECT_THAT(bench_.run(sum_all(iota(kA(5)))), ElementsAre(10));
}

TEST_F(Ops, Index) {
  const Tensor picks = bench_.ints({kC(4)}, {2, 0, 2, 7});
  EXPECT_THAT(bench_.run(take(matrix(), kB, picks)), ElementsAre(3, 6, 1, 4, 3, 6, 0, 0));
  EXPECT_THAT(bench_.run(scatter_add(matrix(), kB, picks, scalar(10))),
              ElementsAre(11, 2, 23, 14, 5, 26));
  EXPECT_THAT(bench_.run(slice(matrix(), kB(2), 9)), ElementsAre(2, 3, 5, 6));
  EXPECT_THAT(bench_.run(update_slice(matrix(), kB, scalar(0), 1)), ElementsAre(1, 0, 3, 4, 0, 6));
}

TEST_F(Ops, JoinAndCut) {
  const Tensor whole = emit(op::Join{kB}, {matrix(), bench_.floats({kA(2), kC(1)}, {7, 8})})[0];
  EXPECT_THAT(bench_.run(whole), ElementsAre(1, 2, 3, 7, 4, 5, 6, 8));
  EXPECT_THAT(bench_.run_all(emit(op::Cut{kB, {kC(1), kD(3)}}, {whole})),
              ElementsAre(Values{1, 4}, Values{2, 3, 7, 5, 6, 8}));
}

TEST_F(Ops, RandomValuesGoOnPastTwoToThe32) {
  constexpr int64_t kFirst = (int64_t{1} << 32) - 2;
  const Tensor key = fold_in(random_key(5), bench_.ints({}, {-9}));
  const Values values = bench_.run(random_uniform(key, {kA(2), kB(2)}, kFirst));
  for (int i = 0; i < 4; ++i)
    EXPECT_EQ(values[i], random_uniform(fold_in(split_words(5), uint32_t{0} - 9), kFirst + i));
}

TEST_F(Ops, FunctionsAgreeWithTheStandardLibrary) {
  const Tensor x = bench_.uniform({kA(1001)}, -30, 30);
  const Tensor unit = bench_.uniform({kA(1001)}, -0.9999F, 0.9999F);
  const std::vector<Values> got = bench_.run_all({exp(x), sigmoid(x), erf_inv(unit)});
  // CUDA's expf and its full-range division may each be 2 ulp from the correctly rounded result,
  // and a sigmoid has a rounded sum between them.
  constexpr double kUlp = 0x1p-23;
  const bool is_cuda = test_platform() == "cuda";
  for (int i = 0; i < 1001; ++i) {
    const double value = bench_.contents(x)[i];
    EXPECT_NEAR(got[0][i] / std::exp(value), 1, is_cuda ? 2.5 * kUlp : 2.4e-7);
    EXPECT_NEAR(got[1][i] * (1 + std::exp(-value)), 1, is_cuda ? (2.5 + 0.5 + 2.5) * kUlp : 4e-7);
    EXPECT_NEAR(std::erf(got[2][i]), bench_.contents(unit)[i], 3e-7);
  }
}

TEST_F(Ops, NothingHidesANaN) {
  const Tensor x = bench_.floats({kA(3)}, {1, NAN, 2});
  for (const Tensor& y :
       {exp(x), sigmoid(x), maximum(x, 0), maximum(0, x), minimum(x, 0), minimum(0, x)}) {
    EXPECT_TRUE(std::isnan(bench_.run(y)[1]));
  }
  EXPECT_TRUE(std::isnan(bench_.run(max(x, {kA}))[0]));
  EXPECT_THAT(bench_.run(exp(bench_.floats({kA(3)}, {-INFINITY, -200, 200}))),
              ElementsAre(0, 0, INFINITY));
}

TEST_F(Ops, RandomValuesDependOnKeyAndIndexAlone) {
  const Values values = bench_.run(random_uniform(fold_in(random_key(5), 9), {kA(3), kB(20011)}));
  for (const int index : {0, 1, 255, 16384, 60032}) {
    EXPECT_EQ(values[index], random_uniform(fold_in(split_words(5), 9), index));
  }
}

TEST_F(Ops, LoopsCarrySliceAndNest) {
  const Tensor rows = matrix();
  Loop outer(kA(2));
  const Tensor total = outer.carry(scalar(0));
  const Tensor row = outer.slice(rows);
  Loop inner(kB(3), {}, true);
  const Tensor digits = inner.carry(total);
  inner.set_next(digits, digits * 10 + inner.slice(row));
  inner.finish();
  outer.set_next(total, inner.last(digits));
  outer.collect(total);
  outer.finish();
  EXPECT_THAT(bench_.run(outer.last(total)), ElementsAre(321654));
  EXPECT_THAT(bench_.run(outer.stacked(total)), ElementsAre(0, 321));
}

TEST_F(Ops, AnErrorNamesTheAxesAndTheLine) {
  const Tensor other = bench_.uniform({kB(4)});
  const std::string here = "ops_test.cpp:" + std::to_string(__LINE__ + 1);
  EXPECT_THAT(error_of([&] { dot(matrix(), other, kB); }), mentions(here, "axis b", "3", "4"));
  EXPECT_THAT(error_of([&] { return matrix() + other; }), mentions("ops_test.cpp", "axis b"));
}

}  // namespace
}  // namespace weft::testing
