#include "weft/decode/generator.h"

#include <gtest/gtest.h>

#include <cmath>

#include "support/learning.h"
#include "weft/decode/sampling.h"

namespace weft::testing {
namespace {

TEST(Generator, TheCacheGivesTheLogitsOfAWholePass) {
  for (const char* model :
       {"", "rope_type=llama3.1", "decoder_block=default logits_via_embedding=true",
        "decoder_block=simple"}) {
    Trainee trainee(tiny(model));
    Tokens document;
    for (int32_t i = 0; i < 150; ++i) document.push_back(i * 37 % 300);
    const Values whole = trainee.logits(batch_of({{document}}, 150));

    Generator generator(trainee.learner.programs().model(), 150, *trainee.backend);
    for (const Parameter& parameter : trainee.learner.programs().parameters()) {
      generator.buffers()
          .at(parameter.buffer())
          ->assign(trainee.learner.buffers().at(parameter.buffer())->values<float>());
    }
    int64_t fed = 0;
    for (const int64_t count : {70, 1, 1, 65, 12, 1}) {
      const Values logits =
          generator.feed({document.begin() + fed, document.begin() + fed + count});
      fed += count;
      EXPECT_LT(
          relative_error(logits, {whole.begin() + (fed - 1) * 300, whole.begin() + fed * 300}),
          1e-5)
          << model << " after " << fed;
    }
  }
}

TEST(Sampling, FollowsTheTemperedDistribution) {
  const Values logits = {0, std::log(3.0F), -100};
  EXPECT_EQ(sample_token(logits, 0, 0.01), 1);
  EXPECT_EQ(sample_token(logits, 1, 0.24), 0);
  EXPECT_EQ(sample_token(logits, 1, 0.26), 1);
  EXPECT_EQ(sample_token(logits, 0.5, 0.09), 0);
  EXPECT_EQ(sample_token(logits, 0.5, 0.11), 1);
  EXPECT_EQ(sample_token(logits, 1, 0.9999), 1);
}

}  // namespace
}  // namespace weft::testing
