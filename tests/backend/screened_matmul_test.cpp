// The matmul that reads only the panels that could hold a row's largest result.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "support/bench.h"
#include "weft/graph/packed.h"
#include "weft/quant/packing.h"

namespace weft::testing {
namespace {

// Weights of [columns, depth] in [-1, 1], and rows of activations. Tests change both.
class ScreenCase {
 public:
  ScreenCase(NumberFormat format, uint32_t seed, int64_t row_count = 1, int64_t least_depth = 40)
      : bench(seed),
        rows(row_count),
        depth(least_depth + bench.between(0, 50)),
        columns(bench.between(4000, 5000)),
        ranked(columns),
        weights(bench.contents(bench.uniform({kB(columns), kC(depth)}))),
        x(bench.contents(bench.uniform({kA(rows), kC(depth)}))),
        matrix_{{},
                {format, 1, depth, columns, kLineWords, true},
                {DType::kFloat32, {kB(columns), kC(depth)}},
                seed % 2 == 0} {}

  // The columns share a mean, and one activation is far the largest, at a depth that varies little.
  void make_like_a_trained_head() {
    for (int64_t at = 0; at < std::ssize(weights); ++at)
      weights[at] = weights[at] * (at % depth == 3 ? 0.02F : 1) - 2;
    for (int64_t row = 0; row < rows; ++row) x[row * depth + 3] = 50;
  }

  // The screened results, and then those of the whole matmul.
  std::vector<Values> results(CpuOptions options = {}) const {
    Bench own;
    const std::vector<uint32_t> packed = packed_weights();
    const Tensor words =
        own.ints({kPackedWords(std::ssize(packed))}, {packed.begin(), packed.end()});
    const Tensor activations = own.floats({kA(rows), kC(depth)}, x);
    const Tensor screen = emit(op::Screen{{}, matrix_.layout}, {words})[0];
    std::vector<int32_t> bits(rows * ceil_div(columns, 32));
    for (int64_t at = 0; at < std::ssize(barred); ++at)
      bits[at / columns * ceil_div(columns, 32) + at % columns / 32] |= int32_t{barred[at]}
                                                                        << (at % columns % 32);
    const Tensor bars = own.ints({kPackedWords(std::ssize(bits))}, {bits.begin(), bits.end()});
    return own.run_all(
        {emit(op::ScreenedDot{{}, matrix_, ranked, ceiling}, {activations, words, screen, bars})[0],
         dot(activations, emit(matrix_, {words})[0], kC)},
        options);
  }

  // Returns the share of the results that are right.
  double expect_the_same_argmax() const {
    std::vector<Values> both = results();
    for (int64_t at = 0; at < std::ssize(barred); ++at) {
      if (barred[at] != 0) both[0][at] = both[1][at] = -INFINITY;
    }
    int64_t right = 0;
    for (int64_t row = 0; row < rows; ++row) {
      const std::span screened(&both[0][row * columns], ranked);
      const std::span whole(&both[1][row * columns], ranked);
      const float needed = std::min(ceiling, std::ranges::max(whole));
      for (int64_t at = 0; at < ranked; ++at) {
        right += screened[at] == whole[at] ? 1 : 0;
        if (screened[at] != whole[at] && !(std::max(screened[at], whole[at]) < needed)) {
          ADD_FAILURE() << "row " << row << " has " << screened[at] << " for " << whole[at];
          return 0;
        }
      }
    }
    return static_cast<double>(right) / static_cast<double>(rows * ranked);
  }

  Bench bench;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  int64_t ranked;
  float ceiling = INFINITY;
  Values weights;
  Values x;
  std::vector<uint8_t> barred;  // For each result, or empty.

 private:
  std::vector<uint32_t> packed_weights() const {
    MatrixPart part = {std::vector<int64_t>(depth), std::vector<int64_t>(columns)};
    std::iota(part.depths.begin(), part.depths.end(), 0);
    std::iota(part.columns.begin(), part.columns.end(), 0);
    const MatrixForm form = {depth, columns, true};
    if (!is_integer(matrix_.layout.format)) return pack(matrix_.layout, part, form, weights);
    QuantizedMatrix codes({NumberFormat::kInt8, form});
    for (int64_t column = 0; column < columns; ++column) {
      float& scale = codes.scales[column] = 1e-20F;
      for (const float weight : std::span(&weights[column * depth], depth))
        scale = std::isfinite(weight) ? std::max(scale, std::abs(weight) / 127) : weight;
      for (int64_t at = column * depth; at < (column + 1) * depth; ++at)
        codes.codes[at] = static_cast<int8_t>(std::lround(weights[at] / scale));
    }
    return pack(matrix_.layout, part, codes);
  }

  op::Unpack matrix_;
};

class ScreenedMatmuls : public ::testing::TestWithParam<NumberFormat> {};

TEST_P(ScreenedMatmuls, FindEachRowsArgmaxInAFewPanels) {
  for (uint32_t seed = 0; seed < 4; ++seed) {
    ScreenCase drawn(GetParam(), seed, 1 + seed / 2);
    EXPECT_LT(drawn.expect_the_same_argmax(), 0.4) << seed;
    drawn.make_like_a_trained_head();
    EXPECT_LT(drawn.expect_the_same_argmax(), 0.4) << seed;
  }
}

TEST_P(ScreenedMatmuls, FindTheArgmaxOfTheColumnsThatAreNotBarred) {
  for (const int64_t one_in : {2, 30, 500}) {
    ScreenCase drawn(GetParam(), static_cast<uint32_t>(one_in), 3);
    for (int64_t at = 0; at < drawn.rows * drawn.columns; ++at)
      drawn.barred.push_back(at < drawn.columns || drawn.bench.between(1, one_in) == 1 ? 0 : 1);
    drawn.expect_the_same_argmax();
  }
}

// About a hundred results pass the ceiling, some of them barely, so a bound that is too low shows.
TEST_P(ScreenedMatmuls, KeepEveryResultAboveTheCeiling) {
  for (uint32_t seed = 0; seed < 16; ++seed) {
    ScreenCase drawn(GetParam(), seed);
    for (float& activation : drawn.x) activation = seed % 4 < 2 ? activation : std::abs(activation);
    if (seed >= 8) drawn.make_like_a_trained_head();
    Values sorted = drawn.results()[1];
    std::ranges::sort(sorted, std::greater());
    drawn.ceiling = sorted[100];
    EXPECT_LT(drawn.expect_the_same_argmax(), 1) << seed;
  }
}

// The screen's matmul rounds all but every 32nd activation to 0. One column wins by those alone,
// and another would win without them.
TEST(ScreenedMatmul, AllowsForItsRoundingOfTheActivations) {
  constexpr int64_t kWinner = 2000;
  constexpr int64_t kRunnerUp = 3000;
  constexpr int64_t kDepth = 1024;
  ScreenCase drawn(NumberFormat::kFloat32, 0, 1, kDepth);
  for (float& weight : drawn.weights) weight = weight < 0 ? -1 : 1;
  std::ranges::fill(drawn.x, 0.0F);
  for (int64_t k = 0; k < kDepth; ++k) {
    drawn.x[k] = k % 32 == 0 ? 1 : 0.0032F;
    if (k % 32 != 0) drawn.weights[kWinner * drawn.depth + k] = 1;
    for (int64_t at = k; k % 64 == 32 && at < std::ssize(drawn.weights); at += drawn.depth)
      drawn.weights[at] = -drawn.weights[at - 32];
  }
  drawn.weights[kRunnerUp * drawn.depth] = drawn.weights[kRunnerUp * drawn.depth + 32] = 1.5F;
  const Values screened = drawn.results()[0];
  EXPECT_NEAR(screened[kWinner], 992 * 0.0032, 1e-3);
}

TEST_P(ScreenedMatmuls, KeepTies) {
  ScreenCase repeated(GetParam(), 0);
  for (int64_t at = 100 * repeated.depth; at < std::ssize(repeated.weights); ++at)
    repeated.weights[at] = repeated.weights[at - 100 * repeated.depth];
  repeated.expect_the_same_argmax();

  for (Values ScreenCase::*operand : {&ScreenCase::weights, &ScreenCase::x}) {
    ScreenCase zeros(GetParam(), 2);
    std::ranges::fill(zeros.*operand, 0.0F);
    EXPECT_EQ(zeros.expect_the_same_argmax(), 1);
  }
}

TEST_P(ScreenedMatmuls, IgnoreLargerResultsPastTheRankedColumns) {
  ScreenCase drawn(GetParam(), 0);
  drawn.ranked = 3001;
  for (float& weight : std::span(drawn.weights).subspan(drawn.ranked * drawn.depth)) weight *= 9;
  drawn.expect_the_same_argmax();
}

TEST_P(ScreenedMatmuls, PassOnWhatIsNotFinite) {
  for (const float bad : {NAN, INFINITY}) {
    ScreenCase damaged(GetParam(), 0);
    damaged.weights[1234 * damaged.depth + 5] = bad;
    EXPECT_FALSE(std::isfinite(damaged.results()[0][1234]));

    ScreenCase diverged(GetParam(), 1, 2);
    diverged.x[diverged.depth + 5] = bad;
    EXPECT_FALSE(std::isfinite(diverged.results()[0][diverged.columns + 1234]));
  }
}

TEST_P(ScreenedMatmuls, AreWholeMatmulsInTheirPlainDefinition) {
  const ScreenCase drawn(GetParam(), 1);
  EXPECT_LT(relative_error(drawn.results({.plain = true})[0], drawn.results()[1]), 1e-5);
}

INSTANTIATE_TEST_SUITE_P(Of, ScreenedMatmuls,
                         ::testing::Values(NumberFormat::kFloat32, NumberFormat::kBFloat16,
                                           NumberFormat::kInt8),
                         [](const auto& one) { return std::string(facts_of(one.param).name); });

}  // namespace
}  // namespace weft::testing
