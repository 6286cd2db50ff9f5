#include <cmath>

#include "support/errors.h"
#include "support/learning.h"
#include "weft/job/options/optimizer.h"

namespace weft::testing {
namespace {

Values rates(const std::string& arguments, int steps) {
  const Schedule schedule =
      schedule_options(config_of("learning_rate=1 learning_rate_final_fraction=0.1 " + arguments));
  Values values;
  for (int step = 0; step < steps; ++step)
    values.push_back(Bench().run(schedule.learning_rate(scalar(step, DType::kInt32)))[0]);
  return values;
}

TEST(Schedule, WarmsUpThenDecaysThenStops) {
  EXPECT_LT(relative_error(rates("steps=8 warmup_steps_fraction=0.5", 10),
                           {0, .25, .5, .75, 1, .775, .325, .1, 0, 0}),
            1e-6);
}

TEST(Schedule, StaysFiniteAtTheExtremes) {
  EXPECT_LT(relative_error(rates("steps=3 warmup_steps_fraction=0", 3), {1, .55, .1}), 1e-6);
  EXPECT_LT(relative_error(rates("steps=4 warmup_steps_fraction=1", 5), {0, .25, .5, .75, 0}),
            1e-6);
  EXPECT_LT(relative_error(rates("steps=1", 1), {.1}), 1e-6);
}

TEST(Schedule, WsdHoldsThePeak) {
  const std::string wsd =
      "lr_schedule_type=wsd steps=8 warmup_steps_fraction=0.25 wsd_decay_steps_fraction=0.5 ";
  EXPECT_LT(relative_error(rates(wsd, 8), {0, .5, 1, 1, 1, .7, .4, .1}), 1e-6);
  EXPECT_LT(
      relative_error(rates(wsd + "wsd_decay_style=cosine", 8), {0, .5, 1, 1, 1, .775, .325, .1}),
      1e-6);
}

TEST(Optimizer, ClipsToTheThreshold) {
  const std::string sgd =
      "opt_type=sgd learning_rate=1 warmup_steps_fraction=0 gradient_clipping_threshold=";
  for (const double threshold : {0.0, 0.25}) {
    Trainee trainee(tiny(sgd + std::to_string(threshold)));
    const Values before = trainee.weights();
    const Metrics metrics = train_step(trainee.learner, batch_of({{{1, 2, 3}}, {{4, 5}}}, 16), 0);
    const Values after = trainee.weights();
    double squares = 0;
    for (size_t i = 0; i < after.size(); ++i) squares += std::pow(after[i] - before[i], 2);
    ASSERT_GT(metrics[metric::kRawGradientNorm], 1);
    EXPECT_NEAR(std::sqrt(squares), threshold > 0 ? threshold : metrics[metric::kRawGradientNorm],
                1e-4);
  }
}

TEST(Optimizer, AMaskExemptsFromDecay) {
  Trainee trainee(tiny("learning_rate=1 warmup_steps_fraction=0 adamw_mask=['layer_norm/scale']"));
  train_step(trainee.learner, Batch(2, 16), 0);
  EXPECT_EQ(trainee.tensor("decoder.layers_1.pre_self_attention_layer_norm.scale")[0], 1);
  EXPECT_FLOAT_EQ(trainee.tensor("decoder.decoder_norm.scale")[0], 0.9F);
  EXPECT_THAT(error_of([] { Trainee(tiny("adamw_mask=['layers_1']")); }),
              HasSubstr("only some layers"));
  EXPECT_THAT(error_of([] { Trainee(tiny("adamw_mask=['(']")); }), HasSubstr("regular expression"));
}

}  // namespace
}  // namespace weft::testing
