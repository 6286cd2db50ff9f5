#include <cmath>

#include "support/errors.h"
#include "support/learning.h"
#include "weft/config/key_table.h"
#include "weft/graph/autodiff.h"
#include "weft/graph/function.h"
#include "weft/nn/axes.h"

namespace weft::testing {
namespace {

Batch mixed_batch() {
  return batch_of({{{5, 6, 7, 8, 9}, {1, 2, 3, 4, 5, 6, 7}}, {{9, 8, 7, 6, 5, 4, 3, 2, 1}}}, 16);
}

std::vector<double> losses(Trainee& trainee, int steps) {
  std::vector<double> values;
  for (int step = 0; step < steps; ++step)
    values.push_back(train_step(trainee.learner, mixed_batch(), step)[metric::kLoss]);
  return values;
}

// Minus the log-probability of `target`, computed here from the logits at one position.
double nll(const Values& logits, int64_t position, int32_t target) {
  const auto row = logits.begin() + position * 300;
  double total = 0;
  for (int token = 0; token < 300; ++token) total += std::exp(row[token]);
  return std::log(total) - row[target];
}

TEST(Loss, EveryTokenWeighsTheSameUnderAccumulation) {
  const Batch batch = batch_of({{{3, 4}}, {{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}}}, 16);
  Trainee whole(tiny("opt_type=sgd warmup_steps_fraction=0 learning_rate=1"));
  Trainee parts(
      tiny("opt_type=sgd warmup_steps_fraction=0 learning_rate=1 per_device_batch_size=1 "
           "gradient_accumulation_steps=2"));
  const Values logits = whole.logits(batch);
  double total = nll(logits, 0, 4);
  for (int i = 0; i < 9; ++i) total += nll(logits, 16 + i, i + 2);

  const Metrics once = train_step(whole.learner, batch, 0);
  const Metrics twice = train_step(parts.learner, batch, 0);
  EXPECT_EQ(twice[metric::kCount], 10);
  EXPECT_NEAR(once[metric::kLoss], total / 10, 1e-5);
  EXPECT_NEAR(twice[metric::kLoss], total / 10, 1e-5);
  EXPECT_NEAR(twice[metric::kRawGradientNorm] / once[metric::kRawGradientNorm], 1, 1e-5);
  EXPECT_LT(relative_error(parts.weights(), whole.weights()), 1e-6);
}

TEST(Loss, EvaluationWeighsTokensAndNotBatches) {
  Trainee trainee(tiny("eval_interval=1"));
  const std::vector<Tokens> few = {document(3)};
  const std::vector<Tokens> many = {document(16, 5)};
  Metrics apart = trainee.learner.evaluate(batch_of({few, {}}, 16));
  apart += trainee.learner.evaluate(batch_of({many, {}}, 16));
  const Metrics together = trainee.learner.evaluate(batch_of({few, many}, 16));
  EXPECT_EQ(apart[metric::kCount], 17);
  EXPECT_NEAR(apart.mean(metric::kLoss), together.mean(metric::kLoss), 1e-6);
  EXPECT_THAT(error_of([&] { return apart["reward_margin"]; }), mentions("no metric"));
}

TEST(Loss, ABatchWithNothingToScoreIsHarmless) {
  for (const std::string optimizer : {"adamw", "adam_pax", "sgd"}) {
    Trainee trainee(tiny("warmup_steps_fraction=0 opt_type=" + optimizer));
    const Metrics metrics = train_step(trainee.learner, Batch(2, 16), 0);
    EXPECT_EQ(metrics[metric::kLoss], 0);
    EXPECT_EQ(metrics[metric::kGradientNorm], 0);
    EXPECT_TRUE(std::isfinite(metrics[metric::kParameterNorm]));
  }
}

TEST(Loss, MoreThanTwoToThe31LogitsEqualTheirHalves) {
  Bench bench;
  const Dim vocab = kVocab(1 << 15);
  const Shape tokens = {kBatch(2), kLength((1 << 15) + 8)};
  const Tensor x = bench.uniform(tokens + Shape{kEmbed(1)});
  const Tensor projection = bench.uniform({kEmbed(1), vocab}, -4, 4);
  const Tensor targets = bench.indices(tokens, 0, (1 << 15) - 1);
  const auto loss_of = [&](const Tensor& rows, const Tensor& wanted) {
    return cross_entropy(rows, projection, kEmbed, wanted, scalar(1), {}).loss;
  };
  const auto half = [&](int index) {
    return loss_of(pick(x, kBatch, index), pick(targets, kBatch, index));
  };
  EXPECT_NEAR(bench.run(loss_of(x, targets) / (half(0) + half(1)))[0], 1, 1e-6);
}

TEST(Loss, TilingTheLogitsChangesOnlyMemory) {
  Trainee whole(tiny("vocab_size=5000"));
  Trainee tiled(tiny("vocab_size=5000 num_vocab_tiling=5"));
  EXPECT_NEAR(losses(tiled, 4).back(), losses(whole, 4).back(), 1e-5);
  EXPECT_LT(tiled.learner.plan().need.total_bytes(), whole.learner.plan().need.total_bytes());
}

TEST(Packing, ADocumentSeesNoOther) {
  for (const bool plain : {false, true}) {
    Trainee trainee(tiny(), {.plain = plain});
    const auto logits_of_last = [&](const std::vector<Tokens>& row, int64_t start) {
      const Values logits = trainee.logits(batch_of({row}, 16));
      return Values(logits.begin() + start * 300, logits.begin() + (start + 4) * 300);
    };
    const Tokens second = {4, 5, 6, 7};
    EXPECT_EQ(logits_of_last({{1, 2, 3}, second}, 3), logits_of_last({{1, 99, 3}, second}, 3));
    EXPECT_LT(relative_error(logits_of_last({{1, 2, 3}, second}, 3), logits_of_last({second}, 0)),
              1e-6);
  }
}

TEST(Packing, TokenZeroIsAttendedTo) {
  Trainee trainee(tiny());
  const auto last_logits = [&](const Tokens& document) {
    return nll(trainee.logits(batch_of({{document}}, 8)), 4, 0);
  };
  EXPECT_NE(last_logits({5, 0, 7, 0, 9}), last_logits({5, 1, 7, 0, 9}));
  Batch masked = batch_of({{{5, 0, 7, 0, 9}}}, 8);
  masked.field(Batch::kSegments)[1] = masked.field(Batch::kSegments)[3] = 0;
  EXPECT_GT(std::abs(nll(trainee.logits(masked), 4, 0) - last_logits({5, 0, 7, 0, 9})), 1e-3);
}

class Blocks : public ::testing::TestWithParam<std::string> {
 protected:
  static std::string model(const std::string& more = "") {
    return tiny("decoder_block=" + GetParam() + ' ' + more);
  }
};

TEST_P(Blocks, LearnABatch) {
  Trainee trainee(model("steps=30"));
  const std::vector<double> values = losses(trainee, 30);
  EXPECT_LT(values.back(), values.front() / 4);
}

TEST_P(Blocks, EveryRematPolicyGivesTheSameBits) {
  const std::string arguments =
      model("dropout_rate=0.2 query_proj=offload mlpwi_1=device context=device");
  const auto with_policy = [&](const std::string& policy) {
    return arguments + "remat_policy=" + policy;
  };
  Trainee reference(with_policy("none"));
  const std::vector<double> expected = losses(reference, 4);
  for (const std::string& policy : find_key("remat_policy")->choices) {
    Trainee trainee(with_policy(policy));
    EXPECT_EQ(losses(trainee, 4), expected) << policy;
    EXPECT_EQ(trainee.weights(), reference.weights()) << policy;
  }
}

TEST_P(Blocks, TheGraphDoesNotGrowWithDepth) {
  const auto nodes = [](const std::string& layers) {
    return schedule(programs_of(config_of(model(layers))).training(2, {}).function().outputs)
        .size();
  };
  EXPECT_EQ(nodes("base_num_decoder_layers=2"), nodes("base_num_decoder_layers=200"));
}

INSTANTIATE_TEST_SUITE_P(Of, Blocks,
                         ::testing::Values("llama2", "mistral", "default", "simple", "simple_mlp"),
                         [](const auto& test) { return test.param; });

TEST(Remat, KeepingLessTakesLessAndAutoKeepsWhatFits) {
  const std::string deep = tiny("base_num_decoder_layers=12 max_target_length=256");
  const auto bytes = [&](const std::string& policy) {
    return Trainee(deep + "remat_policy=" + policy).learner.plan().need.total_bytes();
  };
  EXPECT_GT(bytes("none"), bytes("minimal_with_context"));
  EXPECT_GT(bytes("minimal_with_context"), bytes("minimal"));
  EXPECT_GT(bytes("minimal"), bytes("save_qkv_proj"));
  EXPECT_GT(bytes("save_qkv_proj"), bytes("full"));
  EXPECT_EQ(bytes("custom qkv_proj=offload"), bytes("save_qkv_proj"));
  EXPECT_EQ(Trainee(deep).learner.plan().remat_name, "none");
  EXPECT_EQ(Trainee(deep, {.memory_limit = bytes("none") - 1}).learner.plan().remat_name,
            "minimal_with_context");
  EXPECT_EQ(Trainee(deep, {.memory_limit = bytes("full")}).learner.plan().remat_name, "full");
  EXPECT_THAT(error_of([&] { Trainee(deep, {.memory_limit = bytes("full") - 1}); }),
              mentions("does not fit", "largest tensors", "per_device_batch_size"));
}

TEST(Dropout, KeepsTheMeanAndVariesByLayerAndNotByPosition) {
  Variables variables;
  const Scope scope(variables, {0.25, random_key(3)});
  const Tensor ones = broadcast_to(scalar(1), {kLength(2), kEmbed(20000)});
  const Values kept =
      Bench().run(scope.stack("layers", {2}, {}, ones, [](const Scope& layer, const Tensor& x) {
        return layer.dropout("x", x);
      }));
  EXPECT_NEAR(std::count(kept.begin(), kept.end(), 0.0F) / 40000.0, 1 - 0.75 * 0.75, 0.015);
  EXPECT_NEAR(std::accumulate(kept.begin(), kept.end(), 0.0) / 40000, 1, 0.03);
  EXPECT_TRUE(std::equal(kept.begin(), kept.begin() + 20000, kept.begin() + 20000));
}

TEST(Dropout, DrawsItsMasksAgainForTheBackwardPass) {
  Variables variables;
  const Scope scope(variables, {0, random_key(3), 0.25});
  Bench bench;
  const Tensor x = bench.uniform({kLength(10), kEmbed(100)}, 1, 2);
  const Tensor y = scope.stack("layers", {3}, {}, x, [](const Scope& layer, const Tensor& in) {
    return layer.adapter_dropout(in);
  });
  const Tensor slope = linearize({y}, {x}).pullback({broadcast_to(scalar(1), x.shape())})[0];
  EXPECT_LT(relative_error(bench.run(slope), bench.run(y / x)), 1e-6);
  for (const Tensor& first : schedule({slope})) {
    for (const TensorType& type : first.node().types)
      EXPECT_LE(type.shape.elements(), x.shape().elements()) << "a stack of masks";
  }
}

TEST(Dropout, ChangesWithTheStepAndIsOffInEvaluation) {
  Trainee dropping(tiny("dropout_rate=0.3 learning_rate=0 eval_interval=1"));
  Trainee steady(tiny("dropout_rate=0.3 learning_rate=0 eval_interval=1 enable_dropout=false"));
  const std::vector<double> noisy = losses(dropping, 2);
  EXPECT_NE(noisy[0], noisy[1]);
  EXPECT_NEAR(dropping.learner.evaluate(mixed_batch()).mean(metric::kLoss), losses(steady, 1)[0],
              1e-5);
}

}  // namespace
}  // namespace weft::testing
