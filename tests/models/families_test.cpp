// What must hold for every family, and the known faults of mixtures of experts.
#include "support/families.h"

#include <cmath>

#include "support/errors.h"
#include "support/learning.h"
#include "support/meshes.h"
#include "support/text_run.h"
#include "weft/config/builtin.h"
#include "weft/config/support.h"
#include "weft/config/values.h"
#include "weft/io/yaml.h"
#include "weft/job/options/model.h"

namespace weft::testing {
namespace {

class Families : public ::testing::TestWithParam<FamilyCase> {
 protected:
  Trainee& stirred() {
    return trainee_.emplace(tiny(GetParam().keys + " capacity_factor=-1")).stir();
  }

  std::optional<Trainee> trainee_;
};

TEST_P(Families, APackedDocumentGivesTheLogitsThatItDoesAlone) {
  Trainee& trainee = stirred();
  const Tokens tokens = document(23);
  const Values packed =
      trainee.logits(batch_of({{document(11, 5), document(2, 9), tokens, document(3)}}, 41));
  EXPECT_LT(relative_error(rows_of(packed, 13, 23), trainee.logits(batch_of({{tokens}}, 23))),
            1e-5);
}

TEST_P(Families, AccumulationAndRematerializationChangeNothing) {
  const Batch batch =
      batch_of({{document(16)}, {document(3, 5), document(9, 2)}, {}, {document(7, 11)}}, 16);
  const auto trained = [&](const std::string& more) {
    Trainee trainee(
        tiny(GetParam().keys + "warmup_steps_fraction=0 opt_type=sgd learning_rate=0.1 " + more));
    const Metrics first = train_step(trainee.learner, batch, 0);
    Values all = trainee.weights();
    const auto term = [&](const char* name) {
      return first.has(name) ? static_cast<float>(first[name]) : 0;
    };
    return std::pair(Values{term(metric::kLoss), term(metric::kBalanceLoss) * 100,
                            term(metric::kPredictionLoss), term(metric::kRawGradientNorm),
                            term(metric::kDroppedTokens), term(metric::kExpertImbalance)},
                     all);
  };
  const auto whole = trained("per_device_batch_size=4 remat_policy=none");
  const auto parts =
      trained("per_device_batch_size=1 gradient_accumulation_steps=4 remat_policy=full");
  EXPECT_LT(relative_error(parts.first, whole.first), 1e-5);
  EXPECT_LT(relative_error(parts.second, whole.second), 1e-6);
}

TEST_P(Families, ContextParallelismChangesNothing) {
  const auto first = [](const std::string& layout) {
    Trainee trainee(tiny(GetParam().keys + on_mesh(layout, 2)));
    const Metrics metrics = train_step(
        trainee.learner, batch_of({{document(16)}, {document(5, 3), document(9, 7)}}, 16), 0);
    return Values{static_cast<float>(metrics[metric::kLoss]),
                  static_cast<float>(metrics[metric::kRawGradientNorm])};
  };
  EXPECT_LT(relative_error(first("context=2"), first("")), 1e-5);
}

TEST_P(Families, NoTwoLayersStartAlike) {
  const Trainee trainee(tiny(GetParam().keys));
  std::map<Values, std::string> seen;
  for (const TensorSlot& slot : trainee.learner.parameter_slots()) {
    const Values values = trainee.tensor(slot.name);
    if (values[0] != values[1])
      EXPECT_TRUE(seen.emplace(Values{values[0], values[1]}, slot.name).second) << slot.name;
  }
}

INSTANTIATE_TEST_SUITE_P(Of, Families, ::testing::ValuesIn(family_cases()),
                         [](const auto& test) { return test.param.name; });

// Another order would give a saved run other bits when it resumes.
TEST(Traits, EachFamilyKeepsItsTokenOrder) {
  const auto traits = [](const std::string& keys) {
    const ModelTraits found = traits_of(model_options(config_of(tiny(keys))), 16);
    return std::pair(found.needs_token_order, found.is_recurrent);
  };
  for (const std::string& name : words("mistral mixtral gemma gemma2 gemma3 qwen2 qwen3 qwen3_moe "
                                       "gpt3 gpt_oss deepseek2 llama4 olmo3 envy"))
    EXPECT_EQ(traits(family_keys(name)), std::pair(false, false)) << name;
  for (const char* keys : {"decoder_block=default", "decoder_block=simple", "attention_type=full",
                           "quantization=fp8", "quantization=int8"})
    EXPECT_EQ(traits(keys), std::pair(false, false)) << keys;
  for (const char* name : {"moba", "dropping", "deepseek3"})
    EXPECT_EQ(traits(family_keys(name)), std::pair(true, false)) << name;
  for (const char* name : {"qwen3_next", "qwen3_5"})
    EXPECT_EQ(traits(family_keys(name)), std::pair(true, true)) << name;
  EXPECT_EQ(traits("decoder_block=qwen3_5"), std::pair(true, false));
}

Metrics first_step(const std::string& keys, const Batch& batch) {
  Trainee trainee(tiny(fmt::format("{} per_device_batch_size={} max_target_length={}", keys,
                                   batch.rows, batch.length)));
  return train_step(trainee.learner, batch, 0);
}

TEST(Experts, PaddingDoesNotChangeTheBalanceLoss) {
  for (const char* family : {"mixtral", "deepseek3"}) {
    const std::string keys = family_keys(family) + "load_balance_loss_weight=0.05";
    const double tight = first_step(keys, batch_of({{document(8)}}, 8))[metric::kBalanceLoss];
    EXPECT_GT(tight, 0.04);
    EXPECT_NEAR(first_step(keys, batch_of({{document(8)}, {}}, 64))[metric::kBalanceLoss], tight,
                1e-6 * tight);
  }
}

// A router of zeros, whose bias sends every token to expert 0.
class OneBusyExpert : public ::testing::Test {
 protected:
  Metrics step(const std::string& more) {
    trainee_.emplace(tiny(family_keys("deepseek3") +
                          "num_experts_per_tok=1 n_routing_groups=-1 mtp_num_layers=0 "
                          "base_num_decoder_layers=2 " +
                          more));
    trainee_->set_tensor(gate_ + "kernel", Values(size_t{32} * 8));
    trainee_->set_tensor(gate_ + "bias", {1, 0, 0, 0, 0, 0, 0, 0});
    return train_step(trainee_->learner, batch_of({{document(16)}, {document(10)}}, 16), 1);
  }

  const std::string gate_ = "decoder.moe_layers_0.DeepSeekMoeBlock_0.MoeBlock_0.gate.";
  std::optional<Trainee> trainee_;
};

TEST_F(OneBusyExpert, ItsBiasFallsAndTheOthersRise) {
  EXPECT_EQ(step("")[metric::kExpertImbalance], 8);
  EXPECT_EQ(trainee_->tensor(gate_ + "bias"),
            (Values{0.99F, 0.01F, 0.01F, 0.01F, 0.01F, 0.01F, 0.01F, 0.01F}));
  for (const TensorSlot& slot : trainee_->learner.optimizer_slots())
    EXPECT_THAT(slot.name, Not(HasSubstr("gate.bias")));
}

TEST_F(OneBusyExpert, TokensPastItsCapacityAreCounted) {
  // A row's share is 16 / 8, so the expert takes 3 of each.
  EXPECT_EQ(step("sparse_matmul=false capacity_factor=1.5")[metric::kDroppedTokens],
            (16 - 3) + (10 - 3));
  EXPECT_FALSE(step("capacity_factor=1.5").has(metric::kDroppedTokens));
}

TEST(MultiTokenPrediction, NoTargetCrossesADocumentsEnd) {
  const auto loss = [](const std::vector<std::vector<Tokens>>& rows) {
    return first_step("mtp_num_layers=3", batch_of(rows, 16))[metric::kPredictionLoss];
  };
  // A document of n tokens has n - 1 - k targets k places further on.
  const Tokens five = document(5, 3);
  const Tokens three = document(3, 8);
  EXPECT_NEAR(loss({{three, {7}, five, {9, 4}}}), (1 * loss({{three}}) + 6 * loss({{five}})) / 7,
              1e-6);
  EXPECT_EQ(loss({{{1, 2}, {3, 4}, {5, 6}}}), 0);
}

TEST(MultiTokenPrediction, GuessesAreAcceptedOnceBothHaveLearned) {
  Trainee trainee(
      tiny("mtp_num_layers=2 mtp_eval_target_module=2 mtp_loss_scaling_factor=1 eval_interval=1 "
           "steps=60"));
  const Batch batch = batch_of({{document(16)}, {document(6, 2), document(9, 5)}}, 16);
  const Metrics before = trainee.learner.evaluate(batch);
  EXPECT_EQ(before[metric::kGuesses], 13 + 3 + 6);
  EXPECT_LE(before[metric::kAcceptedGuesses], 2);
  for (int step = 0; step < 60; ++step) train_step(trainee.learner, batch, step);
  EXPECT_EQ(trainee.learner.evaluate(batch)[metric::kAcceptedGuesses], before[metric::kGuesses]);
}

std::string refusal_of(const std::string& keys) {
  return error_of([&] {
    Config config = config_of(keys);
    refuse_unsupported(config, Job::kTrain);
    check_keys_are_used(config);
    check_length(config);
  });
}

TEST(ModelKeys, OneThatTheFamilyDoesNotReadIsRefused) {
  EXPECT_THAT(refusal_of("num_experts=8 use_qk_norm=true"),
              mentions("llama2", "num_experts=8", "use_qk_norm=true"));
  EXPECT_THAT(refusal_of("rope_factor=4"), HasSubstr("rope_factor=4"));
  EXPECT_THAT(refusal_of("decoder_block=gemma final_logits_soft_cap=3"),
              HasSubstr("final_logits_soft_cap"));
  EXPECT_THAT(refusal_of("decoder_block=mixtral"), HasSubstr("several experts"));
  EXPECT_THAT(refusal_of("attention_type=mla"), HasSubstr("decoder_block=deepseek"));
  EXPECT_THAT(refusal_of("model_name=gpt3-52k max_target_length=4096"),
              HasSubstr("only 2048 positions"));
  EXPECT_THAT(refusal_of("model_name=gpt-oss-20b cpu_device_count=2 ici_pipeline_parallelism=2"),
              HasSubstr("a multiple of 2"));
  EXPECT_THAT(refusal_of("model_name=qwen3-4b use_multimodal=true"), HasSubstr("use_multimodal"));
  EXPECT_THAT(refusal_of("model_name=deepseek3.2-671b"), HasSubstr("use_indexer"));

  Config config = config_of(family_keys("mixtral") + "capacity_factor=2");
  check_keys_are_used(config);
  EXPECT_THAT(config.warnings(), ElementsAre(HasSubstr("without sparse_matmul=false")));
}

TEST(ModelKeys, APresetsOwnAreNeverRefused) {
  int runnable = 0;
  for (const std::string& name : builtin_presets()) {
    if (name == "default" || refusal_of("model_name=" + name) != "no error") continue;
    ++runnable;
    Config config = config_of("model_name=" + name);
    for (const Key& key : all_keys()) {
      Origin origin = config.origin(key.name);
      origin.layer = Layer::kFile;
      config.set(key.name, config.value(key.name), origin);
    }
    EXPECT_EQ(error_of([&] { check_keys_are_used(config); }), "no error") << name;
  }
  EXPECT_GE(runnable, 48);
}

using FamilyRuns = TextRun;

TEST_F(FamilyRuns, ResumeWithTheSameBitsAndDecode) {
  for (const char* family : {"deepseek3", "qwen3_next"}) {
    const std::string keys =
        family_keys(family) +
        "opt_type=muon dropout_rate=0.1 learning_rate_schedule_steps=6 base_mlp_dim=48 ";
    const std::string whole = family + std::string("-whole");
    const std::string parts = family + std::string("-parts");
    EXPECT_THAT(train(whole, keys + "steps=6").out,
                mentions("moe_imbalance: ", "moe_dropped_tokens: 0"));
    train(parts, keys + "steps=3");
    train(parts, keys + "steps=6");
    for (const char* file : {"5/params.safetensors", "5/optimizer.safetensors"})
      EXPECT_TRUE(contents_of(checkpoints(whole) + file) == contents_of(checkpoints(parts) + file))
          << file;
    EXPECT_THAT(
        run_weft("decode prompt=the max_target_length=12 load_parameters_path=" + dir_.path(whole))
            .out,
        HasSubstr("Input `the` -> `"));
  }
}

}  // namespace
}  // namespace weft::testing
