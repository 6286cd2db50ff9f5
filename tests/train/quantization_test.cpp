// Training with narrow matmuls.
#include "support/tags.h"
#include "weft/job/options/model.h"

#include <cmath>

#include "support/families.h"
#include "support/learning.h"
#include "support/meshes.h"
#include "support/text_run.h"
#include "weft/backend/cpu/device.h"
#include "weft/backend/cpu/kernel.h"
#include "weft/backend/host.h"
#include "weft/graph/quantized.h"

namespace weft::testing {
namespace {

float largest_size(const Values& values) {
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

ON_XLA();
TEST(QuantizedMatmuls, AreThoseOfMaxTextsLibraries) {
  const Json reference = read_json(fixture("quantized_products.json"));
  ASSERT_EQ(reference["rules"].size(), 7);
  for (const auto& rule : reference["rules"].items()) {
    Bench bench;
    Tensors operands = {bench.floats({kA(5), kB(7)}, reference["x"]),
                        bench.floats({kB(7), kC(3)}, reference["w"])};
    const Values ranges = {largest_size(reference["x"]), largest_size(reference["w"]),
                           largest_size(reference["g"])};
    const MatmulRounding rounding =
        matmul_rounding(config_of("quantization=" + rule.key())).value();
    if (rounding.is_delayed)
      operands.push_back(
          bench.floats({kRangedTensors}, {0.7F * ranges[0], 0.7F * ranges[1], 0.7F * ranges[2]}));
    const Linearized linear =
        linearize(emit(op::QuantizedDot{{}, {kB}, rounding}, operands), operands);
    Tensors outputs = linear.pullback({bench.floats({kA(5), kC(3)}, reference["g"])});
    outputs.insert(outputs.begin(), linear.outputs[0]);
    const std::vector<Values> found = bench.run_all(outputs);
    for (int i = 0; i < 3; ++i)
      EXPECT_LT(relative_error(found[i], rule.value()[i]), 1e-6) << rule.key() << ' ' << i;
    if (rounding.is_delayed) EXPECT_EQ(found[3], ranges);
  }
}

// With codes so small that no processor's sums saturate, so that it runs on any.
TEST(Int8Matmuls, AreExactInEitherOrder) {
  for (int order = 0; order < 4; ++order) {
    Bench bench(order);
    const Tensor a = bench.uniform(order % 2 == 0 ? Shape{kA(19), kB(70)} : Shape{kB(70), kA(19)});
    const Tensor b = bench.uniform(order / 2 == 0 ? Shape{kB(70), kC(33)} : Shape{kC(33), kB(70)});
    for (const Tensor& operand : {a, b}) {
      for (float& value : bench.contents(operand)) value = std::round(value * 60);
    }
    const Tensor product = dot(a, b, kB);
    const cpu::CompiledKernel kernel = cpu::int8_matmul_kernel(op::Dot{{kB}}, product.node());
    Values found(19 * 33);
    std::vector<std::byte> scratch(kernel.scratch.bytes);
    const auto bytes = [](Values& values) { return reinterpret_cast<std::byte*>(values.data()); };
    const std::array operands = {bytes(bench.contents(a)), bytes(bench.contents(b))};
    const std::array results = {bytes(found)};
    cpu::Links links(Processes::alone(), 1);
    cpu::Device device(0, links);
    kernel.run({operands, results, scratch.data(), device});
    EXPECT_EQ(found, bench.run(product)) << order;
  }
}

Batch eight_rows() {
  std::vector<std::vector<Tokens>> rows;
  for (int32_t row = 0; row < 8; ++row) rows.push_back({document(16, row)});
  return batch_of(rows, 16);
}

// A last bit can move a code, so meshes agree less closely than in float32, but far more closely
// than the formats do with float32.
ON_XLA_UNSAMPLED();
TEST(QuantizedMatmuls, HaveTheSameScalesOnAnyMesh) {
  for (const std::string name : {"int4", "fp8_full", "fp8"}) {
    const auto change = [](const std::string& keys) {
      Trainee trainee(
          tiny("opt_type=sgd learning_rate=0.1 warmup_steps_fraction=0 base_num_decoder_layers=1 " +
               keys));
      Values moved = trainee.weights();
      for (int step = 0; step < 2; ++step) train_step(trainee.learner, eight_rows(), step);
      const Values after = trainee.weights();
      for (size_t i = 0; i < moved.size(); ++i) moved[i] -= after[i];
      return moved;
    };
    const Values sharded = change("quantization=" + name + on_mesh("fsdp=2 tensor=2 data=2", 8));
    const WithBackend cpu("");
    const Values alone = change("per_device_batch_size=8 quantization=" + name);
    EXPECT_LT(relative_error(sharded, alone),
              relative_error(change("per_device_batch_size=8"), alone) / 10)
        << name;
  }
}

ON_XLA_UNSAMPLED();
TEST(QuantizedMatmuls, RecomputingThemChangesNothingInAnyFamily) {
  for (const char* family : {"deepseek3", "qwen3_next", "gpt3"}) {
    const auto norm = [&](const std::string& policy) {
      Trainee trainee(tiny(family_keys(family) +
                           "per_device_batch_size=8 quantization=int8 remat_policy=" + policy));
      return train_step(trainee.learner, eight_rows(), 0)[metric::kRawGradientNorm];
    };
    const WithBackend cpu("");
    EXPECT_EQ(norm("full"), norm("none")) << family;
  }
}

class QuantizedTraining : public TextRun {};

TEST_F(QuantizedTraining, EachFormatLearnsAsFloat32Does) {
  const std::string keys = "steps=40 per_device_batch_size=8 ";
  train("float32", keys);
  const std::vector<double> exact = series("float32", "learning/loss");
  for (const std::string name : {"int8", "fp8", "fp8_full", "nanoo_fp8"}) {
    EXPECT_THAT(train(name, keys + "quantization=" + name).err,
                mentions("quantization=" + name + ':'));
    const std::vector<double> losses = series(name, "learning/loss");
    EXPECT_NE(losses[0], exact[0]);
    EXPECT_NEAR(losses.back() / exact.back(), 1, 0.05) << name;
  }
  EXPECT_THAT(run_weft(command("other", "quantization=intmp")).err,
              mentions("quantization=intmp", "not supported"));
}

TEST_F(QuantizedTraining, ARunKeepsItsExpertsRoundedOrNot) {
  const std::string keys =
      family_keys("mixtral") +
      "quantization=fp8 ragged_buffer_factor=1.5 learning_rate_schedule_steps=4 ";
  const Outcome rounded = train("rounded", keys + "steps=1");
  EXPECT_THAT(rounded.err, mentions("Routed experts are rounded"));
  EXPECT_THAT(rounded.err, ::testing::Not(mentions("no effect on this model")));
  train("whole", keys + "steps=4 quantize_experts=false");
  EXPECT_NE(series("whole", "learning/loss")[0], series("rounded", "learning/loss")[0]);
  train("parts", keys + "steps=2 quantize_experts=false");
  train("parts", keys + "steps=4");
  EXPECT_EQ(series("parts", "learning/loss"), series("whole", "learning/loss"));

  ConfigSources older = {.arguments = words(keys)};
  older.resumed = {{"quantization", R"("fp8")"}};
  EXPECT_FALSE(load_config(older).flag("quantize_experts"));
}

TEST_F(QuantizedTraining, ScalesResumeAndStayOutOfTheWeights) {
  const std::string keys =
      "quantization=fp8 gradient_accumulation_steps=2 learning_rate_schedule_steps=6 steps=";
  train("whole", keys + '6');
  train("parts", keys + '3');
  train("parts", keys + '6');
  EXPECT_EQ(series("parts", "learning/loss"), series("whole", "learning/loss"));
  for (const std::string& use : {"decode load_parameters_path=" + dir_.path("whole"),
                                 "convert --to hf " + dir_.path("whole") + ' ' + dir_.path("hf")}) {
    const Outcome outcome = run_weft(use);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
  }
}

}  // namespace
}  // namespace weft::testing
