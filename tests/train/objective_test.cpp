#include <cmath>

#include "support/errors.h"
#include "support/learning.h"
#include "support/meshes.h"
#include "support/tags.h"
#include "weft/graph/autodiff.h"
#include "weft/graph/ops.h"

namespace weft::testing {
namespace {

ON_XLA();
TEST(TokenLogProbs, AndTheirGradientsAreThoseOfWholeLogits) {
  for (const float cap : {0.0F, 1.5F}) {
    Bench bench;
    const Shape tokens = {kA(3), kB(7)};
    const Tensor x = bench.uniform(tokens + Shape{kC(10)});
    const Tensor projection = bench.uniform({kC(10), kD(37)});
    const Tensor targets = bench.indices(tokens, 0, 36);
    const Tensor mask = to_float(less(0, bench.indices(tokens, 0, 3)));
    const Tensor advantages = bench.uniform(tokens);
    // As in a policy gradient, each token's cotangent depends on its own probability.
    const auto results = [&](const Tensor& log_probs) {
      const ValueAndGradients found =
          value_and_gradients({sum_all(exp(log_probs) * advantages), log_probs}, {x, projection});
      return bench.run_all({found.outputs[1], found.gradients[0], found.gradients[1]});
    };
    const Tensor whole = log(softmax(soft_capped(dot(x, projection, kC), cap), kD));
    const auto expected = results(sum(select(equal(targets, iota(kD(37))), whole, 0), {kD}) * mask);
    const auto fused = results(token_log_probs(x, projection, kC, targets, mask, {0, 4, cap}));
    for (size_t i = 0; i < fused.size(); ++i)
      EXPECT_LT(relative_error(fused[i], expected[i]), 1e-5);
  }
}

TEST(SigmoidCrossEntropy, HasItsSlopeAtZeroAndNeverOverflows) {
  Bench bench;
  const Tensor x = bench.floats({kA(4)}, {0, 2, 200, -200});
  const Tensor losses = sigmoid_cross_entropy(x, 0.25);
  const auto found =
      bench.run_all({losses, value_and_gradients({sum_all(losses)}, {x}).gradients[0]});
  EXPECT_THAT(found[0], ::testing::Pointwise(::testing::FloatNear(1e-5),
                                             Values{0.693147F, 1.626928F, 150, 50}));
  EXPECT_THAT(found[1], ::testing::Pointwise(::testing::FloatNear(1e-6),
                                             Values{0.25F, 0.630797F, 0.75F, -0.25F}));
}

// An objective that Weft knows nothing of: with a field, another model and a metric of its own.
class WeightedGap final : public Objective {
 public:
  explicit WeightedGap(Weights& teacher) : teacher_(teacher) {}

  BatchFields fields() const override { return {{"importance", DType::kFloat32}}; }
  std::vector<FrozenModel> frozen_models() const override { return {{"teacher", &teacher_}}; }
  NamedTensors loss(const LossInputs& in) const override {
    const Tensor taught = in.log_probs(in.frozen.at("teacher"));
    const Tensor weights = in.batch.weights * in.batch.fields.at("importance");
    return {{metric::kLoss, sum_all((taught - in.log_probs(in.model)) * weights)},
            {"teacher_nll", sum_all(-taught * weights)}};
  }

 private:
  Weights& teacher_;
};

// With importances of 0 and 1, it is the difference of two cross-entropies on fewer tokens.
TEST(NewObjectives, NeedNothingButTheirOwnClass) {
  const std::string teacher_keys = "base_emb_dim=48 base_num_decoder_layers=3 init_weights_seed=7 ";
  const std::vector<std::vector<Tokens>> rows = {
      {document(16)}, {document(9, 3), document(6, 4)}, {document(13, 5)}, {document(16, 6)}};
  Batch batch = batch_of(rows, 16);
  Batch fewer = batch;
  std::vector<float>& importance = batch.add<float>("importance");
  for (size_t i = 0; i < importance.size(); ++i) {
    importance[i] = i % 3 == 0 ? 0 : 1;
    if (i % 3 == 0) fewer.field(Batch::kTargetSegments)[i] = 0;
  }
  const auto plain = [&](const std::string& keys) {
    Trainee trainee(tiny(keys + "per_device_batch_size=4"));
    return train_step(trainee.learner, fewer, 0);
  };
  const Metrics student = plain("");
  const Metrics teacher = plain(teacher_keys);

  for (const std::string& mesh :
       {on_mesh("", 4), on_mesh("fsdp=2 context=2 gradient_accumulation_steps=2", 2)}) {
    const Config config = config_of(tiny(mesh) + backend_keys());
    Runtime runtime(test_backend(config));
    Weights& frozen = runtime.add_weights(
        "teacher", programs_of(config_of(tiny(teacher_keys + mesh)), runtime.backend().target())
                       .weight_layout());
    frozen.initialize(7);
    StepOptions options = test_step_options(config, runtime);
    options.objective = std::make_shared<WeightedGap>(frozen);
    Learner learner(options, runtime);
    learner.initialize_parameters();

    const Metrics found = train_step(learner, batch, 0);
    const double share = student[metric::kCount] / found[metric::kCount];
    EXPECT_NEAR(found["teacher_nll"], share * teacher[metric::kLoss], 1e-5);
    EXPECT_NEAR(found[metric::kLoss], share * (student[metric::kLoss] - teacher[metric::kLoss]),
                1e-5);
    EXPECT_NEAR(found[metric::kRawGradientNorm], share * student[metric::kRawGradientNorm], 1e-5);
    EXPECT_THAT(error_of([&] { train_step(learner, fewer, 1); }),
                mentions("no field 'importance'"));
  }
}

}  // namespace
}  // namespace weft::testing
