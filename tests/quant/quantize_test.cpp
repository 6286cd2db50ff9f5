#include "weft/quant/quantize.h"

#include <cmath>

#include "support/bench.h"
#include "support/errors.h"

namespace weft::testing {
namespace {

// One matrix, in memory.
struct Given {
  Values rounded(NumberFormat format, const Values& moments = {}) const {
    const StoredQuantization kind = {format, {depth, std::ssize(values) / depth, false}};
    return QuantizedMatrix(kind, quantize("w", kind, values, moments).to_bytes()).values();
  }

  int64_t depth;
  Values values;
};

Given uniform_matrix(Bench& bench, int64_t depth, int64_t columns) {
  Given given;
  given.depth = depth;
  given.values = bench.contents(bench.uniform({kA(depth), kB(columns)}));
  return given;
}

TEST(Quantizing, MissesByAboutHalfAStep) {
  Bench bench;
  Given given = uniform_matrix(bench, 75, 9);
  EXPECT_LE(relative_error(given.rounded(NumberFormat::kInt8), given.values), 0.5 / 127 + 1e-6);
  EXPECT_LE(relative_error(given.rounded(NumberFormat::kInt4), given.values), 1.5 / 15);
  for (const float same : {0.0F, -3.0F}) {
    std::ranges::fill(given.values, same);
    for (const NumberFormat format : {NumberFormat::kInt8, NumberFormat::kInt4})
      EXPECT_LT(relative_error(given.rounded(format), given.values), 1e-6);
  }
  given.values[3] = NAN;
  EXPECT_THAT(error_of([&] { given.rounded(NumberFormat::kInt8); }), mentions("not finite"));
}

// The inputs span a sixth of the directions, so most of each error can be made up for.
TEST(Quantizing, KnownInputsShrinkTheErrorOfTheirMatmuls) {
  Bench bench;
  Given given = uniform_matrix(bench, 150, 70);
  const Tensor inputs = bench.uniform({kC(25), kA(150)});
  const Values moments = bench.run(dot(inputs, rename(inputs, kA, kD), kC));
  const auto squared_error = [&](const Values& weights) {
    const Tensor miss = dot(
        inputs,
        bench.floats({kA(150), kB(70)}, weights) - bench.floats({kA(150), kB(70)}, given.values),
        kA);
    return bench.run(sum_all(miss * miss))[0];
  };
  EXPECT_LT(squared_error(given.rounded(NumberFormat::kInt4, moments)),
            squared_error(given.rounded(NumberFormat::kInt4)) / 4);
}

}  // namespace
}  // namespace weft::testing
