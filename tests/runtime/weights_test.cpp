#include "support/decoding.h"
#include "support/errors.h"
#include "support/families.h"
#include "support/meshes.h"
#include "support/tags.h"
#include "support/text_run.h"
#include "weft/decode/engine.h"
#include "weft/job/training.h"
#include "weft/tokenizer/training.h"

namespace weft::testing {
namespace {

constexpr int64_t kRowLength = 32;

Batch rows_of_step(int32_t step) {
  return batch_of({{document(30, step)}, {document(12, 50 + step), document(17, 90 + step)}},
                  kRowLength);
}

Weights& add_decoding_copy(Trainee& trainee, const std::string& name, const std::string& keys) {
  const Target target = trainee.runtime.backend().target();
  return trainee.runtime.add_weights(
      name,
      decoding_layout(decoding_layout_options(config_of(keys + backend_keys()), target), target));
}

// By the trainer's own program, with only the token at `place` scored.
double trained_log_prob(Learner& learner, const Tokens& tokens, int64_t place) {
  Batch batch = batch_of({{tokens}, {}}, kRowLength);
  std::ranges::fill(batch.field(Batch::kTargetSegments), 0);
  batch.field(Batch::kTargetSegments)[place - 1] = 1;
  return -learner.evaluate(batch).mean(metric::kLoss);
}

class SharedWeights : public ::testing::TestWithParam<std::string> {};

SUITE_THREADED(SharedWeights);

ON_XLA("fsdp");
TEST_P(SharedWeights, TrainSampleAndTrainAgain) {
  static const Tokenizer kTokenizer = train_tokenizer(split(sentences(105), '\n'), 300);
  const std::string keys = tiny(
      "max_target_length=32 eval_interval=1 learning_rate=0.05 warmup_steps_fraction=0 "
      "pagedattn_tokens_per_page=16 prefill_chunk_size=24 remat_policy=none" +
      on_mesh(GetParam(), 2));
  Trainee trainee(keys);
  Weights& policy = trainee.runtime.weights("policy");
  Weights& packed = add_decoding_copy(trainee, "sampler", keys);
  Runner borrowing(runner_options(trainee.config), policy);
  Runner copying(runner_options(trainee.config), packed);
  Engine engines[] = {{{.caches_prefixes = {true}}, borrowing, kTokenizer, 0},
                      {{.caches_prefixes = {true}}, copying, kTokenizer, 0}};

  // It fills a page, which would be reused after the update if the engine missed that.
  const Request request = {.prompt = document(20),
                           .max_tokens = 5,
                           .sampling = {.temperature = 1},
                           .alternatives = 0,
                           .ignores_eos = true};
  std::vector<double> losses;
  for (int32_t step = 0; step < 3; ++step) {
    losses.push_back(train_step(trainee.learner, rows_of_step(step), step)[metric::kLoss]);
    packed.assign_from(policy);
    for (Engine& engine : engines) {
      const Progress sample = engine.complete(request, [](const Progress&) {});
      EXPECT_EQ(sample.reused_tokens, 0);
      EXPECT_EQ(engine.complete(request, [](const Progress&) {}).reused_tokens, 16);
      Tokens tokens = request.prompt;
      ASSERT_EQ(sample.scores.size(), 5);
      for (const TokenScore& score : sample.scores) {
        tokens.push_back(score.own.token);
        EXPECT_NEAR(score.own.log_probability,
                    trained_log_prob(trainee.learner, tokens, std::ssize(tokens) - 1), 2e-5);
      }
    }
  }

  Trainee undisturbed(keys);
  for (int32_t step = 0; step < 3; ++step)
    EXPECT_EQ(train_step(undisturbed.learner, rows_of_step(step), step)[metric::kLoss],
              losses[step]);
  EXPECT_EQ(trainee.weights(), undisturbed.weights());
}

INSTANTIATE_TEST_SUITE_P(On, SharedWeights, ::testing::Values("", "fsdp=2 tensor=2"));

class Assigning : public ::testing::Test {
 protected:
  static Values logits_of(Weights& weights, const std::string& keys) {
    Runner runner(runner_options(config_of(keys)), weights);
    return Prefiller(runner).feed(document(11));
  }

  TempDir dir_;
};

// The host's packing is the reference. Its int8 scales differ by a part in 255.
ON_XLA_UNSAMPLED();
TEST_F(Assigning, PacksAsLoadingDoes) {
  for (const auto& [family, layout, format, tolerance] :
       {std::tuple("gemma", "", "weight_dtype=bfloat16", 0.0),
        std::tuple("gpt_oss", "expert=2 tensor=2", "", 0.0),
        std::tuple("mixtral", "fsdp=3", "weight_dtype=bfloat16", 0.0),
        std::tuple("qwen2", "fsdp=2 tensor=2", "quantization=int8", 0.03)}) {
    const std::string keys =
        tiny(family_keys(family) + "sharding_tolerance=1" + on_mesh(layout, 6));
    Trainee trainee(keys);
    const std::string path = trainee.stir().save_weights(dir_.path("weights.safetensors"));
    Weights& assigned = add_decoding_copy(trainee, "assigned", keys + format);
    Weights& loaded = add_decoding_copy(trainee, "loaded", keys + format);
    assigned.assign_from(trainee.learner.weights());
    loaded.load(Checkpoint(path));
    EXPECT_LE(relative_error(logits_of(assigned, keys), logits_of(loaded, keys)), tolerance)
        << family;
  }
}

TEST_F(Assigning, ReshardsByOtherRules) {
  const std::string keys = tiny(on_mesh("fsdp=2 tensor=2", 4));
  Trainee trainee(keys);
  Weights& whole = add_decoding_copy(trainee, "whole", keys + "logical_axis_rules=[[embed,[]]]");
  whole.assign_from(trainee.stir().learner.weights());
  EXPECT_NE(whole.layout().placement.layouts(), trainee.learner.programs().placement().layouts());
  EXPECT_LT(relative_error(logits_of(whole, keys), logits_of(trainee.learner.weights(), keys)),
            1e-5);
}

// Trainer and sampler share one copy, whose values the reference holds as float32.
TEST_F(Assigning, IsNeedlessForWeightsThatTrainInBFloat16) {
  const WithBackend backend("");
  Trainee trainee(tiny("dtype=bfloat16 weight_dtype=bfloat16"));
  Weights& copy = add_decoding_copy(trainee, "copy", tiny());
  copy.assign_from(trainee.stir().learner.weights());
  EXPECT_LT(relative_error(logits_of(trainee.learner.weights(), tiny()), logits_of(copy, tiny())),
            1e-5);
}

TEST_F(Assigning, RefusesWhatWouldChangeTheModel) {
  const auto refusal = [](const std::string& from, const std::string& to) {
    Trainee trainee(tiny(from));
    return error_of([&] {
      add_decoding_copy(trainee, "copy", tiny(to)).assign_from(trainee.learner.weights());
    });
  };
  EXPECT_THAT(refusal("lora.enable_lora=true lora.lora_rank=2 lora.lora_alpha=2", ""),
              mentions("lose the adapter"));
  EXPECT_THAT(refusal("", "base_mlp_dim=64"), mentions("have no", "mlp"));
  EXPECT_THAT(refusal("", "quantization=int4"), mentions("four bits"));
  EXPECT_THAT(refusal("", on_mesh("fsdp=2", 2)), mentions("mesh"));
}

TEST(Runtimes, LeaveAJobWhatOthersDoNotHold) {
  constexpr int64_t kLimit = 64 << 20;
  Trainee trainee(tiny(), {.memory_limit = kLimit});
  Runtime& runtime = trainee.runtime;
  const int64_t left = kLimit - trainee.learner.plan().need.buffer_bytes();
  EXPECT_EQ(runtime.available_bytes(), left);
  const int64_t weight_bytes = std::ssize(trainee.weights()) * 4;
  EXPECT_EQ(runtime.available_bytes({&runtime.weights("policy")}), left + weight_bytes);
  {
    const Runner runner(runner_options(trainee.config), runtime.weights("policy"));
    EXPECT_LE(runtime.available_bytes(), left - runner.page_bytes());
  }
  EXPECT_EQ(runtime.available_bytes(), left);
  EXPECT_THAT(error_of([&] { add_decoding_copy(trainee, "policy", tiny()); }), mentions("already"));
}

// SGD has no state of its own, beside which these runs keep other state.
ON_XLA();
TEST(Runtimes, StartARunWhoseOptimizerHasNothingToInitialize) {
  for (const char* keys : {"quantization=fp8", "use_dpo=true parameter_memory_host_offload=true"})
    EXPECT_FALSE(Trainee(tiny("opt_type=sgd ") + keys).learner.optimizer_slots().empty());
}

class SmallerRuntime : public TextRun {};

SUITE_THREADED(SmallerRuntime);

// The reference is the same run in two processes of its own.
ON_XLA_UNSAMPLED();
TEST_F(SmallerRuntime, GoesOnWithTheRun) {
  const std::string keys = backend_keys() + "log_config=false learning_rate_schedule_steps=6 ";
  train("apart", keys + "steps=3 cpu_device_count=4");
  train("apart", keys + "steps=6 cpu_device_count=2");

  const auto resolved = [&](const std::string& steps) {
    Strings arguments = words(command("together", keys + "cpu_device_count=4 " + steps));
    arguments.erase(arguments.begin());
    return resolve_job({arguments}, Job::kTrain);
  };
  const auto run = [](const JobSpec& spec) {
    Runtime runtime = open_runtime(spec);
    EXPECT_EQ(weft::train(spec, runtime), 0);
    return runtime.devices().size();
  };
  EXPECT_EQ(run(resolved("steps=3")), 4);
  EXPECT_EQ(run(bind(resolved("steps=6"), {.devices = 2})), 2);
  EXPECT_EQ(series("together", "learning/loss").size(), 6);
  EXPECT_EQ(series("together", "learning/loss"), series("apart", "learning/loss"));
}

}  // namespace
}  // namespace weft::testing
