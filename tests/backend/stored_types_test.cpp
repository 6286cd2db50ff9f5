// A kernel on bfloat16 must give what it gives on the same values in float32, rounded once.
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/bench.h"
#include "support/rounding.h"
#include "weft/backend/cpu/simd/kernels.h"
#include "weft/base/error.h"
#include "weft/graph/autodiff.h"
#include "weft/graph/collectives.h"
#include "weft/graph/composites.h"

namespace weft::testing {
namespace {

// Draws operands that bfloat16 holds exactly, and gives them in one type.
struct StoredOperands {
  Tensor operator()(const Shape& shape, float low = -4) {
    const Tensor given = bench.uniform(shape, low, 4);
    for (float& value : bench.contents(given)) value = nearest_bfloat16(value);
    return convert(given + 0, dtype);  // A conversion of an input might be fused away.
  }

  Bench bench;
  DType dtype;
};

class StoredTypes : public ::testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override {
    if (!is_on_cpu_backend()) GTEST_SKIP() << "is of the CPU back end";
    hwy::SetSupportedTargetsForTest(GetParam());
  }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  static void compare(const std::function<Tensors(StoredOperands&)>& build, int devices = 1) {
    for_seeds(6, [&](uint32_t seed) -> std::string {
      StoredOperands narrow = {Bench(seed), DType::kBFloat16};
      StoredOperands wide = {Bench(seed), DType::kFloat32};
      const Tensors outputs = build(narrow);
      const std::vector<Values> found = narrow.bench.run_all(outputs, {.devices = devices});
      std::vector<Values> expected = wide.bench.run_all(build(wide), {.devices = devices});
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (outputs[i].dtype() == DType::kBFloat16)
          std::ranges::transform(expected[i], expected[i].begin(), nearest_bfloat16);
        if (found[i] != expected[i])
          return fmt::format("output {}, {}, differs", i, outputs[i].type().to_string());
      }
      return "";
    });
  }
};

TEST_P(StoredTypes, RoundingTakesTheEvenOfATieAndKeepsANaN) {
  Bench bench;
  // Enough for whole vectors and a partial one.
  Values given;
  for (int i = 0; i < 7; ++i) {
    given.insert(given.end(), {1 + 0x1p-8F, 1 + 0x3p-8F, -3.4e38F, std::bit_cast<float>(0x7FFFFFFF),
                               std::bit_cast<float>(0x7F800001)});
  }
  const Tensor x = convert(bench.floats({kA(35)}, given), DType::kBFloat16);
  // The first is stored, and the second is rounded within a fused pass.
  for (const Tensor& y : {slice(x, kA(35), 0), x}) {
    const Values found = bench.run(y);
    for (size_t i = 0; i < found.size(); i += 5) {
      EXPECT_EQ(Values(&found[i], &found[i + 3]), Values({1, 1 + 0x1p-6F, -INFINITY}));
      EXPECT_TRUE(std::isnan(found[i + 3]) && std::isnan(found[i + 4]));
    }
  }
}

TEST_P(StoredTypes, EachOperationOfAFusedPassRounds) {
  StoredOperands draw = {Bench(), DType::kBFloat16};
  const Tensor a = draw({kA(70), kB(300)});
  const Tensor b = draw({kB(300), kA(70)});
  const Tensor c = draw({kA(70)});
  const Values first = draw.bench.run(a);
  const Values second = draw.bench.run(b);
  const Values third = draw.bench.run(c);
  Values expected;
  for (size_t i = 0; i < first.size(); ++i) {
    const float product = nearest_bfloat16(first[i] * second[i % 300 * 70 + i / 300]);
    expected.push_back(nearest_bfloat16(nearest_bfloat16(product + third[i / 300]) * 0.1F) + 1);
  }
  EXPECT_EQ(draw.bench.run(widened(convert(widened(a * b + c) * 0.1, DType::kBFloat16)) + 1),
            expected);
}

TEST_P(StoredTypes, Layers) {
  compare([](StoredOperands& draw) {
    Bench& bench = draw.bench;
    const int64_t pairs = bench.between(1, 70);
    const Shape shape = {kA(bench.between(1, 90)), kB(bench.between(1, 4)), kC(2 * pairs)};
    const Tensor x = draw(shape);
    const Tensor up = draw(shape);
    const Tensor scale = draw({shape.back()});
    const Tensor angles = bench.uniform({shape[0], kD(pairs)}, -9, 9);
    const RotaryTable table = {cos(angles), sin(angles), kD, bench.between(0, 1) == 1};
    Tensors outputs;
    for (const auto& [y, inputs] :
         std::vector<std::pair<Tensor, Tensors>>{{rms_norm(x, scale, 1e-2F), {x, scale}},
                                                 {rotary(x, kB, kC, table), {x}},
                                                 {gated_activation(Gate::kSilu, x, up), {x, up}}}) {
      outputs.push_back(y);
      for (const Tensor& gradient : linearize({y}, inputs).pullback({draw(shape)}))
        outputs.push_back(gradient);
    }
    return outputs;
  });
}

TEST_P(StoredTypes, SumsAndMoves) {
  compare([](StoredOperands& draw) {
    Bench& bench = draw.bench;
    const Dim rows = kA(bench.between(3, 9));
    const Dim width = kB(bench.between(2, 2500));
    const Tensor table = draw({rows, width});
    const auto picks = [&](const Shape& shape) { return bench.indices(shape, -1, 9); };
    return Tensors{sum(table, {kA}),
                   sum(table, {kB}),
                   max(table, {kB}),
                   running_sum(table, kA),
                   sum_of_squares(table),
                   table * 0.375,
                   take(table, kA, picks({kC(5)})),
                   slice(table, kB(width.size / 2), 1),
                   update_slice(table, kA, draw({kA(2), width}), 1),
                   emit(op::ScatterAdd{}, {table, picks({kC(90)}), draw({kC(90), width})})[0],
                   emit(op::Regroup{}, {table, picks({kD(3), kC(7)}), picks({kD(3), rows})})[0]};
  });
}

TEST_P(StoredTypes, Collectives) {
  compare(
      [](StoredOperands& draw) {
        const DeviceGroup group = {1, {{3, 1}}};
        const Dim width = kB(draw.bench.between(1, 50));
        const Tensor own = split_among(draw({kA(8), width}), kA, group);
        return Tensors{all_reduce(own, group), reduce_scatter(own, kB, group),
                       all_gather(own, kA(8), group), permute(own, 1, group)};
      },
      3);
}

TEST_P(StoredTypes, AdamOnAnyMixOfTypes) {
  for (int narrow = 1; narrow < 16; narrow += 2 + narrow % 3) {
    compare([narrow](StoredOperands& draw) {
      const Shape shape = {kA(draw.bench.between(1, 20000))};
      const auto array = [&](int bit) {
        const Tensor values = draw(shape, 0);
        return (narrow & bit) != 0 ? values : widened(values);
      };
      const Tensor gradient = array(1);
      const AdamResult result = adam_update(
          {array(2), array(4), array(8)}, gradient,
          {scalar(0.7), scalar(0.9), scalar(0.95), scalar(1.5), scalar(2.5), scalar(0.1)},
          {1e-2F, 1e-3F, 0.1F});
      return Tensors{result.state.parameter, result.state.mu, result.state.nu,
                     result.parameter_squares};
    });
  }
}

INSTANTIATE_TEST_SUITE_P(On, StoredTypes, ::testing::ValuesIn(cpu::each_simd_target()),
                         [](const auto& test) { return std::string(hwy::TargetName(test.param)); });

}  // namespace
}  // namespace weft::testing
