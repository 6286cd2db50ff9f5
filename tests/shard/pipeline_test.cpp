// What a pipeline's ticks must keep apart: FP8's ranges, and idle ticks from real ones.
#include <gmock/gmock.h>

#include "support/families.h"
#include "support/learning.h"
#include "support/meshes.h"
#include "weft/checkpoint/blocks.h"
#include "weft/graph/loop.h"
#include "weft/nn/axes.h"
#include "weft/shard/passes.h"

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
    train_step(trainee.learner, batch_of(rows, 16), step);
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

Tensor first_loop_over(Axis steps, const Function& function) {
  for (const Tensor& first : schedule(function.outputs)) {
    const auto* scan = first.node().as<op::Scan>();
    if (scan != nullptr && scan->steps.axis == steps) return first;
  }
  throw std::out_of_range(std::string(steps.name));
}

TEST(IdleStages, SeeOnlyPadding) {
  const WithBackend cpu("");
  Trainee trainee(tiny(family_keys("mixtral") + on_mesh("pipeline=2", 4)));
  const Tensor ticks = first_loop_over(kTicks, trainee.learner.programs().evaluation(4).function());
  const op::Scan& scan = *ticks.node().as<op::Scan>();
  // The same loop, which also gives the largest segment id or position that its layers get.
  Function body = *scan.body;
  Tensor largest = scalar(0, DType::kInt32);
  for (const Tensor& x : first_loop_over(kStageLayers, body).node().inputs) {
    if (x.shape().has(kBatch) && !is_float(x.dtype()))
      largest = maximum(largest, max(x, x.shape().axes()));
  }
  body.outputs.push_back(largest);
  Loop loop(scan.steps);
  const Tensors entered = loop.enter_like(scan, ticks.node().inputs);
  const Program program({{"largest", loop.finish_like(scan, entered, call(body, entered)).back()}});

  Buffers buffers;
  trainee.runtime.allocate_missing(program, buffers);
  Buffer& segments = *buffers.at("eval_batch/segments");
  for (const int stage : {0, 1})
    segments.assign(std::vector<int32_t>(segments.type().shape.elements(), 7), stage);
  trainee.runtime.run_once(program, buffers);
  EXPECT_THAT(buffers.at("largest")->values<int32_t>(0), ::testing::ElementsAre(7, 7, 0));
  EXPECT_THAT(buffers.at("largest")->values<int32_t>(1), ::testing::ElementsAre(0, 7, 7));
}

}  // namespace
}  // namespace weft::testing
