// What XLA's programs do in tiles: cross-entropy, and the table of the TPU kernel's blocks.
#include <cmath>

#include "support/bench.h"
#include "support/configs.h"
#include "support/learning.h"
#include "support/program_facts.h"
#include "weft/backend/lowering.h"
#include "weft/backend/xla/lower.h"
#include "weft/backend/xla/mosaic/block_table.h"
#include "weft/train/step_programs.h"

namespace weft::testing {
namespace {

// The loss and both gradients. Columns of the projection past `whole_vocab` are padding.
Tensors cross_entropy_of(const Tensors& operands, int64_t whole_vocab, float soft_cap) {
  return emit(op::CrossEntropy{.z_loss = 1e-4F,
                               .min_tiles = 2,
                               .with_gradients = true,
                               .whole_vocab = whole_vocab,
                               .soft_cap = soft_cap,
                               .has_online_softmax = true},
              operands);
}

TEST(TiledCrossEntropy, WithTheOnlineSoftmaxEqualsThePlainDefinition) {
  SKIP_WITHOUT_PLUGIN("cpu");
  const WithBackend on_xla("backend=xla hardware=cpu");
  Bench bench;
  // The logits pass 100 either way, where exp overflows.
  const Tensors operands = {bench.uniform({kA(5), kB(8)}, -60, 60), bench.uniform({kB(8), kC(700)}),
                            bench.indices({kA(5)}, 0, 599), bench.uniform({kA(5)}, 0, 1)};
  for (const Tensors& results :
       {cross_entropy_of(operands, 600, 0), cross_entropy_of(operands, 700, 3)}) {
    const std::vector<Values> online = bench.run_all(results);
    const std::vector<Values> plain = bench.run_all(results, {.plain = true});
    for (size_t i = 0; i < results.size(); ++i)
      EXPECT_LT(relative_error(online[i], plain[i]), 1e-4) << "result " << i;
  }
  for (const float fault : {NAN, INFINITY}) {
    bench.contents(operands[1])[345] = fault;
    EXPECT_FALSE(std::isfinite(bench.run(cross_entropy_of(operands, 700, 0)[0])[0]));
  }
}

TEST(TiledCrossEntropy, StoresLogitsAsMaxTextDoesAndOnAGpuFindsTheirLogsumexpInOnePass) {
  const auto facts = [](const std::string& platform, const std::string& keys, bool trains = true) {
    const StepPrograms programs = programs_of(
        config_of(tiny("dtype=bfloat16 eval_interval=1 " + keys)), xla::target_of(platform, {}));
    const Program step = trains ? programs.training(2, {}) : programs.evaluation(2);
    Strings found;
    const auto is_logits = [](const Shape& shape) {
      return shape.has(Axis{"tokens"}) && shape.has(kVocab);
    };
    for_each_node(xla::lower(step, {}).program.function(), [&](const Node& node, int64_t) {
      if (node.is<op::Dot>() && is_logits(node.types[0].shape))
        found.emplace_back(name_of(node.types[0].dtype));
      if (node.is<op::Reduce>() && is_logits(node.inputs[0].shape())) found.emplace_back("reduce");
    });
    return join(found, " ");
  };
  // The last reduction picks the target's logit.
  EXPECT_EQ(facts("cuda", ""), "bfloat16 reduce reduce");
  EXPECT_EQ(facts("tpu", ""), "bfloat16 reduce reduce reduce");
  EXPECT_EQ(facts("cuda", "logits_dot_in_fp32=true"), "float32 reduce reduce");
  EXPECT_EQ(facts("cuda", "", false), "float32 reduce reduce");
}

TEST(MosaicBlocks, GoWithoutAMaskExactlyIfEachQuerySeesEachKey) {
  const WithBackend on_cpu("");
  int unmasked = 0;
  for_seeds(40, [&](uint32_t seed) -> std::string {
    Bench bench(seed);
    const AttentionPattern pattern = {.window = 5 * bench.between(0, 1),
                                      .chunk = 6 * bench.between(0, 1)};
    const auto places = [&](Axis blocks, int32_t first) {
      const Shape shape = {blocks(12), kC(2)};
      return SegmentsAndPositions{bench.indices(shape, 0, 2),
                                  bench.indices(shape, first, first + 4)};
    };
    const SegmentsAndPositions queries = places(kA, 3);
    const SegmentsAndPositions keys = places(kB, 0);
    const SegmentsAndPositions others = {rename(keys.segments, kC, kD),
                                         rename(keys.positions, kC, kD)};
    const Tensor hidden = sum(logical_not(sees(queries, others, pattern)), {kC, kD});
    const Shape pairs = {kA(12), kB(12)};
    const std::vector<Values> found =
        bench.run_all({broadcast_to(xla::sees_all(queries, keys, kC, pattern), pairs),
                       broadcast_to(logical_not(hidden), pairs)});
    unmasked += static_cast<int>(std::ranges::count(found[0], 1.0F));
    return found[0] == found[1] ? "" : "the blocks differ";
  });
  EXPECT_GT(unmasked, 10);
}

}  // namespace
}  // namespace weft::testing
