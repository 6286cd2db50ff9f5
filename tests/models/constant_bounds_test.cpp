#include <cmath>

#include "support/errors.h"
#include "support/learning.h"
#include "weft/graph/quantized.h"
#include "weft/job/options/model.h"

namespace weft::testing {
namespace {

TEST(ConstantBounds, ClipAndRoundEachOperandOfTheThreeMatmuls) {
  const Values bounds = {0.5, 0.7, 0.9, 0.4, 0.3, 1.5};
  Bench bench;
  const Tensors operands = {bench.uniform({kA(5), kB(7)}), bench.uniform({kB(7), kC(3)})};
  const Tensor arriving = bench.uniform({kA(5), kC(3)});
  const MatmulRounding rounding = matmul_rounding(config_of("quantization=int8")).value();
  const Linearized linear =
      linearize(emit(op::QuantizedDot{{}, {kB}, rounding},
                     {operands[0], operands[1], bench.floats({kBoundedOperands}, bounds)}),
                operands);
  const Tensors gradients = linear.pullback({arriving});
  const std::vector<Values> found = bench.run_all({linear.outputs[0], gradients[0], gradients[1]});

  const auto rounded = [&](const Tensor& tensor, int at, int bound) {
    const float step = bounds[bound] / 127.5F;
    return std::round(std::clamp(bench.contents(tensor)[at] / step, -127.F, 127.F)) * step;
  };
  std::vector<Values> expected = {Values(15), Values(35), Values(21)};
  for (int a = 0; a < 5; ++a) {
    for (int b = 0; b < 7; ++b) {
      for (int c = 0; c < 3; ++c) {
        const int x = a * 7 + b;
        const int w = b * 3 + c;
        const int y = a * 3 + c;
        expected[0][y] += rounded(operands[0], x, 0) * rounded(operands[1], w, 1);
        expected[1][x] += rounded(arriving, y, 2) * rounded(operands[1], w, 3);
        expected[2][w] += rounded(arriving, y, 4) * rounded(operands[0], x, 5);
      }
    }
  }
  for (int i = 0; i < 3; ++i) EXPECT_LT(relative_error(found[i], expected[i]), 1e-5) << i;
}

TEST(ConstantBounds, ReachTrainingOnAnyMesh) {
  const Batch batch = batch_of({{document(16)}, {document(16, 3)}}, 16);
  const auto step = [&](const std::string& keys) {
    Trainee trainee(tiny("quantization=fp8 " + keys));
    return train_step(trainee.learner, batch, 0);
  };
  const std::string wide = "constant_bound_config=8,2,1,2,1,8";
  const Metrics alone = step(wide);
  EXPECT_NEAR(alone[metric::kRawGradientNorm] / step("quantization=")[metric::kRawGradientNorm], 1,
              0.1);
  EXPECT_NEAR(step(wide + " cpu_device_count=2 ici_tensor_parallelism=2 per_device_batch_size=1")
                      [metric::kRawGradientNorm] /
                  alone[metric::kRawGradientNorm],
              1, 0.01);
  // The last four bounds are of the backward pass alone.
  const Metrics clipped = step("constant_bound_config=8,2,1e-6,2,1e-6,8");
  EXPECT_EQ(clipped[metric::kLoss], alone[metric::kLoss]);
  EXPECT_LT(clipped[metric::kRawGradientNorm], 0.9 * alone[metric::kRawGradientNorm]);
  EXPECT_THAT(error_of([] { config_of("constant_bound_config=1,1,0,1,1,1"); }),
              HasSubstr("positive"));
}

}  // namespace
}  // namespace weft::testing
