// FP8's delayed scaling in a pipeline.
#include <gtest/gtest.h>

#include "support/families.h"
#include "support/learning.h"
#include "support/meshes.h"
#include "weft/checkpoint/blocks.h"

namespace weft::testing {
namespace {

// Each matmul's history after two steps, by name.
std::map<std::string, Values> fp8_histories(const std::string& layout) {
  // With biases, an idle stage makes something of its zeros.
  Trainee trainee(tiny(family_keys("gpt3") +
                       "quantization=fp8 base_num_decoder_layers=4 sharding_tolerance=1 "
                       "gradient_accumulation_steps=2 opt_type=sgd learning_rate=1e-30" +
                       on_mesh(layout, 4)));
  for (int32_t step = 0; step < 2; ++step) {
    std::vector<std::vector<Tokens>> rows;
    for (int32_t row = 0; row < 8; ++row) rows.push_back({document(16, row + 8 * step)});
    trainee.learner.train_step(batch_of(rows, 16), step);
  }
  std::map<std::string, Values> histories;
  for (const TensorSlot& slot : trainee.learner.optimizer_slots()) {
    Values& values = histories[slot.name] = Values(slot.whole.elements());
    for (const Piece& piece : slot.pieces) {
      read_overlap(*trainee.learner.buffers().at(slot.buffer), piece, slot.whole,
                   std::as_writable_bytes(std::span(values)));
    }
  }
  return histories;
}

TEST(PipelinedFp8, KeepsTheHistoriesOfOneDevice) {
  const std::map<std::string, Values> expected = [] {
    const WithBackend cpu("");
    return fp8_histories("");
  }();
  ASSERT_EQ(expected.size(), 4 * 4);
  for (const char* layout :
       {"pipeline=2 num_pipeline_microbatches=4 pipeline_delay_activation_forwarding=true",
        "pipeline=2 fsdp=2 num_layers_per_pipeline_stage=2 remat_policy=full"}) {
    const std::map<std::string, Values> found = fp8_histories(layout);
    for (const auto& [name, history] : expected) {
      ASSERT_GT(history[3], 0) << name;
      for (size_t i = 0; i < history.size(); ++i)
        ASSERT_NEAR(found.at(name)[i], history[i], 1e-3 * history[i]) << layout << name << ' ' << i;
    }
  }
}

}  // namespace
}  // namespace weft::testing
