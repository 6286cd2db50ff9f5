#include "weft/decode/screening.h"

#include <algorithm>

#include "support/decoding.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/meshes.h"

namespace weft::testing {
namespace {

class Screening : public ::testing::Test {
 protected:
  static constexpr int64_t kTokens = 4000;

  static Values logits_of(Runner& runner, int64_t argmax_vocab) {
    const Tokens tokens = document(5);
    const Tokens pages = {0};
    const RowStep row = {
        .tokens = tokens, .start = 0, .pages = pages, .argmax_vocab = argmax_vocab};
    const std::span<const float> logits = runner.run({&row, 1});
    return {logits.begin(), logits.end()};
  }

  // Returns whether the screen spared any logit.
  static bool expect_the_same_argmax(Runner& runner) {
    const Values screened = logits_of(runner, kTokens);
    const Values whole = logits_of(runner, 0);
    const auto argmax = [](const Values& logits) {
      return std::max_element(logits.begin(), logits.begin() + kTokens) - logits.begin();
    };
    EXPECT_EQ(argmax(screened), argmax(whole));
    return screened != whole;
  }

  std::string weights(const std::string& keys) {
    return stirred_weights(keys, dir_.path(std::to_string(++models_)));
  }

  const WithBackend cpu_{"backend=cpu matmul_precision=default"};
  const std::string model_ = tiny("vocab_size=4096");
  TempDir dir_;
  int models_ = 0;
};

TEST_F(Screening, IsOnForEveryFormatOfTiedAndUntiedHeads) {
  for (const std::string& model : {model_, model_ + "logits_via_embedding=true "}) {
    const std::string path = weights(model);
    for (const char* format : {"", "dtype=bfloat16 weight_dtype=bfloat16", "quantization=int8",
                               "dtype=bfloat16 quantization=int4"}) {
      Decoding decoding(model + format, path);
      EXPECT_TRUE(expect_the_same_argmax(decoding.runner)) << format;
    }
  }
}

TEST_F(Screening, KeepsTheTiesOfASoftCap) {
  const std::string model = model_ + "logits_via_embedding=true final_logits_soft_cap=0.05";
  Decoding decoding(model, weights(model));
  const Values logits = logits_of(decoding.runner, 0);
  EXPECT_GT(std::ranges::count(logits, std::ranges::max(logits)), 100);
  expect_the_same_argmax(decoding.runner);
}

TEST_F(Screening, FollowsAChangeOfTheWeights) {
  Decoding decoding(model_, weights(model_));
  EXPECT_TRUE(expect_the_same_argmax(decoding.runner));
  decoding.runtime.weights("model").load(Checkpoint(weights(model_ + "init_weights_seed=5")));
  EXPECT_TRUE(expect_the_same_argmax(decoding.runner));
}

TEST_F(Screening, IsOffByItsKeyOnAMeshAndWhereItWouldNotFit) {
  const std::string path = weights(model_);
  Decoding without(model_ + "screen_lm_head=false", path);
  EXPECT_FALSE(expect_the_same_argmax(without.runner));
  Decoding sharded(model_ + on_mesh("tensor=2", 2) + " sharding_tolerance=1", path);
  EXPECT_FALSE(expect_the_same_argmax(sharded.runner));

  const auto fits = [&](int64_t bytes) {
    return error_of([&] {
             Decoding(model_ + "screen_lm_head=false", path, 1, {.memory_limit = bytes});
           }) == "no error";
  };
  int64_t least = 1 << 19;
  while (!fits(least)) least += 1 << 15;
  Decoding tight(model_, path, 1, {.memory_limit = least});
  EXPECT_FALSE(expect_the_same_argmax(tight.runner));
}

}  // namespace
}  // namespace weft::testing
