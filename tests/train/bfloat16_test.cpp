// Training in bfloat16 on the CPU back end.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>

#include "support/learning.h"
#include "support/meshes.h"

namespace weft::testing {
namespace {

Values weights_after_two_steps(const std::string& keys) {
  Trainee trainee(tiny("dropout_rate=0.1 warmup_steps_fraction=0 " + keys));
  for (int32_t step = 0; step < 2; ++step) {
    std::vector<std::vector<Tokens>> rows;
    while (std::ssize(rows) < trainee.config.integer("global_batch_size_to_train_on"))
      rows.push_back({document(16, step + static_cast<int32_t>(rows.size()))});
    train_step(trainee.learner, batch_of(rows, 16), step);
  }
  return trainee.weights();
}

TEST(BFloat16Training, TheRematPolicyChangesNoBit) {
  const WithBackend backend("");
  for (const std::string& variant :
       {std::string("gradient_accumulation_steps=2 logits_via_embedding=true"),
        std::string("decoder_block=mixtral num_experts=4 num_experts_per_tok=2"),
        std::string("lora.enable_lora=true"),
        on_mesh("fsdp=2 tensor=2 weight_dtype=bfloat16", 2)}) {
    const std::string keys = variant + " dtype=bfloat16 remat_policy=";
    const Values kept = weights_after_two_steps(keys + "none");
    for (const char* policy : {"minimal", "full"})
      EXPECT_TRUE(weights_after_two_steps(keys + policy) == kept) << keys << policy;
  }
}

TEST(BFloat16Training, EachKeyOfTheStateActsWithFloat32Activations) {
  const WithBackend backend("");
  const Values wide = weights_after_two_steps("");
  for (const std::string key : {"weight_dtype", "grad_dtype", "mu_dtype"}) {
    const Values found = weights_after_two_steps(key + "=bfloat16");
    EXPECT_FALSE(found == wide) << key;
    // Each of the two steps moves a weight by at most about the learning rate, either way.
    EXPECT_LT(relative_error(found, wide, 1), 0.04) << key;
    const auto is_narrow = [](float value) { return std::bit_cast<uint32_t>(value) << 16 == 0; };
    EXPECT_EQ(std::ranges::all_of(found, is_narrow), key == "weight_dtype") << key;
  }
}

}  // namespace
}  // namespace weft::testing
