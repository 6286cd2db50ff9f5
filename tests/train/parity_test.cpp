// Training against runs of MaxText itself.
#include <cmath>
#include <numeric>

#include "support/learning.h"
#include "support/reference_run.h"
#include "support/tags.h"
#include "weft/backend/cpu/kernels/bfloat16_matmul.h"
#include "weft/checkpoint/reader.h"
#include "weft/config/values.h"
#include "weft/io/yaml.h"

namespace weft::testing {
namespace {

struct Spread {
  explicit Spread(const Values& values) {
    double squares = 0;
    double fourth_powers = 0;
    for (const double value : values) {
      squares += value * value;
      fourth_powers += std::pow(value, 4);
    }
    const auto count = static_cast<double>(values.size());
    deviation = std::sqrt(squares / count);
    kurtosis = fourth_powers * count / (squares * squares);
  }

  double deviation;
  double kurtosis;  // 3 for a normal distribution, and 2.37 for one cut at two deviations.
};

class Parity : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { SKIP_WITHOUT_REFERENCE("maxtext-runs/" + GetParam()); }

  static std::string path(const std::string& name) {
    return reference_path("maxtext-runs/" + GetParam() + '/' + name);
  }

  // As arguments, since a preset's keys would override a file's.
  static std::string keys() {
    std::string arguments;
    for (const YamlEntry& entry : parse_yaml_mapping(contents_of(path("config.yml")), "config.yml"))
      arguments += entry.key + '=' + format_value(entry.value) + ' ';
    return arguments;
  }

  // Eight devices, with every kind of axis that the model can use.
  static std::string mesh() {
    const Config config = config_of(keys());
    std::string degrees = "cpu_device_count=8 per_device_batch_size=1 ici_tensor_parallelism=2 ";
    if (config.integer("num_experts") > 1)
      degrees += "ici_expert_parallelism=2 sharding_tolerance=0.1 ";
    const bool has_two_cycles = config.integer("num_decoder_layers") < 4 && GetParam() != "gpt-oss";
    return degrees + (has_two_cycles ? "ici_pipeline_parallelism=2" : "");
  }

  static void load_weights(const Trainee& trainee) {
    Checkpoint(path("params.safetensors"))
        .load_parameters(trainee.learner.parameter_slots(), trainee.learner.buffers());
  }

  static void check_steps(CpuOptions options, const std::string& more = "") {
    Trainee trainee(keys() + more, options);
    load_weights(trainee);
    const std::vector<Json> expected = json_lines(path("metrics.jsonl"));
    ASSERT_EQ(expected.size(), 20);
    double worst = 0;
    for (int64_t step = 0; step < 20; ++step) {
      const Metrics metrics = train_step(trainee.learner, reference_batch(GetParam(), step), step);
      const auto check = [&](const std::string& name, double value) {
        const double wanted = expected[step]["learning/" + name];
        EXPECT_NEAR(value, wanted, 1e-4 * wanted) << name << " at step " << step;
        if (wanted != 0) worst = std::max(worst, std::abs(value / wanted - 1));
      };
      check("loss", metrics[metric::kLoss]);
      const auto term = [&](const char* name) { return metrics.has(name) ? metrics[name] : 0; };
      check("lm_loss",
            metrics[metric::kLoss] - term(metric::kBalanceLoss) - term(metric::kPredictionLoss));
      check("moe_lb_loss", term(metric::kBalanceLoss));
      check("mtp_loss", term(metric::kPredictionLoss));
      check("raw_grad_norm", metrics[metric::kRawGradientNorm]);
      check("grad_norm", metrics[metric::kGradientNorm]);
      check("param_norm", metrics[metric::kParameterNorm]);
      check("current_learning_rate", metrics[metric::kLearningRate]);
      check("total_weights", metrics[metric::kCount]);
    }
    RecordProperty("largest_relative_error", (::testing::Message() << worst).GetString());
  }
};

ON_XLA("llama2", "mixtral");
TEST_P(Parity, TwentyStepsMatch) { check_steps({}); }

TEST_P(Parity, TwentyStepsMatchInPlainDefinitions) { check_steps({.plain = true}); }

ON_XLA();
TEST_P(Parity, TwentyStepsMatchOnAMesh) { check_steps({}, mesh()); }

ON_XLA("llama2", "default", "sgd", "gpt_oss", "deepseek3", "moba");
TEST_P(Parity, LossesInBFloat16StayWithinOnePercent) {
  Trainee trainee(
      keys() +
      " dtype=bfloat16 dataset_type=grain grain_train_files=unread max_segments_per_seq=4");
  load_weights(trainee);
  const std::vector<Json> expected = json_lines(path("metrics.jsonl"));
  double worst = 0;
  for (int64_t step = 0; step < 20; ++step) {
    const double loss =
        train_step(trainee.learner, reference_batch(GetParam(), step), step)[metric::kLoss];
    EXPECT_NEAR(loss / expected[step]["learning/loss"].get<double>(), 1, 0.01) << "step " << step;
    worst = std::max(worst, std::abs(loss / expected[step]["learning/loss"].get<double>() - 1));
  }
  EXPECT_EQ(worst > 1e-5,
            trainee.runtime.backend().target().has_bfloat16 || cpu::has_bfloat16_matmuls())
      << worst;
  RecordProperty("largest_relative_error", (::testing::Message() << worst).GetString());
}

ON_XLA("llama2", "default", "sgd");
TEST_P(Parity, LogitsMatch) {
  Trainee trainee(keys());
  load_weights(trainee);
  const Batch batch = reference_batch(GetParam(), 0);
  const Values expected =
      read_values<float>(SafetensorsReader(path("expected.safetensors")), "logits");
  Values logits = trainee.logits(batch);
  logits.resize(expected.size());
  for (size_t i = 0; i < logits.size(); ++i) {
    if (batch.field(Batch::kSegments)[i / trainee.config.integer("vocab_size")] == 0)
      logits[i] = expected[i];
  }
  EXPECT_LT(relative_error(logits, expected), 1e-5);
}

ON_XLA("llama2");
TEST_P(Parity, FreshWeightsHaveTheSameSpread) {
  const Trainee trainee(keys());
  const SafetensorsReader file(path("params.safetensors"));
  for (const std::string& name : file.names()) {
    const Values fresh = trainee.tensor(name);
    Values given = read_values<float>(file, name);
    if (fresh == Values(fresh.size(), fresh[0])) {  // The reference added noise to these.
      EXPECT_NEAR(
          std::accumulate(given.begin(), given.end(), 0.0) / static_cast<double>(given.size()),
          fresh[0], 0.2)
          << name;
      continue;
    }
    if (name.ends_with("A_log")) continue;  // It moved these, and shrank some embeddings.
    if (name.ends_with("embedding") && contains({"qwen3", "gpt3"}, GetParam())) {
      for (float& value : given)
        value *= static_cast<float>(std::sqrt(trainee.config.real("emb_dim")));
    }
    const Spread ours(fresh);
    const Spread theirs(given);
    // Four standard errors of a difference between two samples.
    const double error = 4 / std::sqrt(fresh.size());
    EXPECT_NEAR(ours.deviation / theirs.deviation, 1, error) << name;
    EXPECT_NEAR(ours.kurtosis, theirs.kurtosis, 7 * error) << name;
  }
}

INSTANTIATE_TEST_SUITE_P(With, Parity,
                         ::testing::Values("llama2", "llama3", "default", "sgd", "muon", "moba",
                                           "gemma", "gemma2", "gemma3", "qwen2", "qwen3",
                                           "qwen3-moe", "qwen3-next", "gpt3", "gpt-oss", "mixtral",
                                           "mixtral-dropping", "deepseek3", "llama4"),
                         [](const auto& test) {
                           std::string name = test.param;
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

}  // namespace
}  // namespace weft::testing
