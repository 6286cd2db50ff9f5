// Where a step's collectives run: between layers, and under gradient accumulation.

#include "support/backends.h"
#include "support/errors.h"
#include "support/families.h"
#include "support/learning.h"
#include "support/meshes.h"
#include "support/program_facts.h"
#include "weft/backend/lowering.h"
#include "weft/job/options/sharding.h"
#include "weft/nn/axes.h"
#include "weft/train/step_forms.h"

namespace weft::testing {
namespace {

using CollectiveKind = op::Collective::Kind;
using enum LayerSchedule;

bool is_collective(const Node& node, CollectiveKind kind) {
  return node.is<op::Collective>() && node.as<op::Collective>()->kind == kind;
}

bool is_of_a_layer(const Node& node) {
  return node.provenance.layer.find("layers") != std::string::npos;
}

Program scheduled_step(const Config& config, Target target, LayerSchedule schedule) {
  target.prefetches_gathers = false;
  target.buckets_collectives = false;
  const std::string policy = remat_candidates(config, target)[0].name;
  return with_layers_scheduled(programs_of(config, target)
                                   .training(config.integer("micro_batch_size_to_train_on"),
                                             remat_policy_named(policy, config, target)),
                               schedule);
}

Batch varied_rows(const Config& config) {
  std::vector<std::vector<Tokens>> rows;
  for (int32_t row = 0; row < config.integer("global_batch_size_to_train_on"); ++row)
    rows.push_back({document(9, row + 3), document(7, row + 20)});
  return batch_of(rows, 16);
}

// What one step of plain SGD adds to each device's weights, which is their gradient.
Values weight_change(const std::string& keys, LayerSchedule schedule) {
  const Config config = config_of(
      tiny("opt_type=sgd learning_rate=1 warmup_steps_fraction=0 " + keys) + backend_keys());
  const std::unique_ptr<Backend> backend = test_backend(config);
  const Program step = scheduled_step(config, backend->target(), schedule);
  const std::vector<int64_t> devices = backend->local_devices();
  Buffers buffers;
  backend->allocate_missing(step, buffers);
  const StepPrograms programs = programs_of(config, backend->target());
  programs.training_batch().feed(buffers, devices, varied_rows(config),
                                 programs.options().accumulation_steps);
  // The same values on every device suit any layout.
  Bench bench;
  std::map<std::string, Values> before;
  for (const auto& [name, buffer] : buffers) {
    if (!name.starts_with(kParameterGroup)) continue;
    Values& values = before[name] = Values(buffer->type().shape.elements());
    for (float& value : values) value = static_cast<float>(bench.between(-300, 300)) / 1000;
    for (int device = 0; device < std::ssize(devices); ++device) buffer->assign(values, device);
  }
  backend->compile(step)->run(buffers);
  Values change;
  for (const auto& [name, values] : before) {
    for (int device = 0; device < std::ssize(devices); ++device) {
      std::ranges::transform(buffers.at(name)->values<float>(device), values,
                             std::back_inserter(change), std::minus());
    }
  }
  return change;
}

TEST(LayerSchedules, GiveTheGradientsOfTheLoop) {
  const WithBackend cpu("");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"base_num_decoder_layers=5 dropout_rate=0.1 remat_policy=full", "fsdp=2 tensor=2"},
      {"base_num_decoder_layers=4 gradient_accumulation_steps=2", "dcn_data=2 fsdp=2"},
      {"base_num_decoder_layers=8 num_layers_per_pipeline_stage=4", "pipeline=2 fsdp=2"},
      {"base_num_decoder_layers=4 remat_policy=minimal", "data=2"},
      {family_keys("gemma3") + "remat_policy=full", "fsdp=4"},
      {family_keys("gemma3") + "base_num_decoder_layers=21 global_attention_interval=10", "fsdp=2"},
      {family_keys("gpt_oss"), "fsdp=2 expert=2"},
      {family_keys("deepseek3") + "base_num_decoder_layers=5 remat_policy=full", "fsdp=2"},
      {family_keys("qwen3_next"), "fsdp=2"}};
  for (const auto& [model, mesh] : cases) {
    const std::string keys = model + on_mesh(mesh, 4);
    const Values looped = weight_change(keys, kLoop);
    ASSERT_GT(std::ranges::max(looped), 1e-3) << keys;
    for (const LayerSchedule schedule : {kOverlappedLoop, kUnrolled})
      EXPECT_LT(relative_error(weight_change(keys, schedule), looped), 1e-6) << keys;
  }
}

// Five layers leave one over from a loop that takes two at a time.
TEST(LayerSchedules, GiveThemThroughXlaToo) {
  SKIP_WITHOUT_PLUGIN("cpu");
  const std::string keys =
      "decoder_block=simple_mlp base_num_decoder_layers=5 remat_policy=full" + on_mesh("fsdp=2", 4);
  const WithBackend cpu("");
  const Values looped = weight_change(keys, kLoop);
  const WithBackend on_xla("backend=xla hardware=cpu");
  for (const LayerSchedule schedule : {kOverlappedLoop, kUnrolled})
    EXPECT_LT(relative_error(weight_change(keys, schedule), looped), 1e-4);
}

Program gpu_step(const std::string& keys, LayerSchedule schedule) {
  return scheduled_step(config_of(tiny(keys + " remat_policy=full" + on_mesh("fsdp=4", 4))),
                        xla::target_of("cuda", {}), schedule);
}

// The other barriers follow a layer's last matmul.
bool starts_layer(const Node& node) {
  return node.is<op::Barrier>() && !node.inputs[0].node().is<op::Dot>();
}

// For each value, the most such barriers on a path to it.
std::unordered_map<Tensor, int, TensorHash> barriers_passed(const Function& function) {
  std::unordered_map<Tensor, int, TensorHash> passed;
  for (const Tensor& first : schedule(function.outputs)) {
    int most = 0;
    for (const Tensor& operand : first.node().inputs) most = std::max(most, passed[operand]);
    for (int i = 0; i < std::ssize(first.node().types); ++i)
      passed[first.sibling(i)] = most + (starts_layer(first.node()) ? 1 : 0);
  }
  return passed;
}

// How many of the layers' collectives of a kind can start after each number of barriers. Each must
// also end before the next barrier.
std::map<int, int> collectives_by_window(const Function& function, CollectiveKind kind) {
  const auto passed = barriers_passed(function);
  std::map<int, int> counts;
  for (const Tensor& first : schedule(function.outputs)) {
    const Node& node = first.node();
    if (is_collective(node, kind) && is_of_a_layer(node)) ++counts[passed.at(first)];
    for (const Tensor& operand : node.inputs) {
      if (!is_collective(operand.node(), kind) || !is_of_a_layer(operand.node())) continue;
      EXPECT_FALSE(node.is<op::Dot>());
      if (node.is<op::Barrier>())
        EXPECT_EQ(passed.at(first), passed.at(operand) + (starts_layer(node) ? 1 : 0));
    }
  }
  return counts;
}

TEST(LayerSchedules, UnrolledLayersGatherOneAheadAndScatterOneBehind) {
  const Program step = gpu_step("base_num_decoder_layers=3", kUnrolled);
  for_each_node(step.function(),
                [](const Node& node, int64_t /*times*/) { EXPECT_FALSE(node.is<op::Scan>()); });
  // Layers 0, 1, 2, 2, 1 and 0 follow barriers 1 to 6, and each has seven matrices.
  EXPECT_EQ(collectives_by_window(step.function(), CollectiveKind::kAllGather),
            (std::map<int, int>{{0, 7}, {1, 7}, {2, 7}, {3, 7}, {4, 7}, {5, 7}}));
  EXPECT_EQ(collectives_by_window(step.function(), CollectiveKind::kReduceScatter),
            (std::map<int, int>{{5, 7}, {6, 14}}));
  // Nothing that is recomputed reads a value of the forward pass but through a barrier.
  int recomputed = 0;
  for (const Tensor& first : schedule(step.function().outputs)) {
    if (!first.node().is<op::Dot>() ||
        first.node().provenance.pass != Provenance::Pass::kRecomputed)
      continue;
    ++recomputed;
    const auto is_past_barrier = [](const Tensor& x) { return x.node().is<op::Barrier>(); };
    for (const Tensor& earlier : schedule({first}, is_past_barrier))
      EXPECT_FALSE(is_of_a_layer(earlier.node()) &&
                   earlier.node().provenance.pass == Provenance::Pass::kForward);
  }
  EXPECT_EQ(recomputed, 3 * 6);
}

std::vector<const op::Scan*> loops_of(const Program& program) {
  std::vector<const op::Scan*> loops;
  for_each_node(program.function(), [&](const Node& node, int64_t /*times*/) {
    if (node.is<op::Scan>()) loops.push_back(node.as<op::Scan>());
  });
  return loops;
}

TEST(LayerSchedules, InALoopNoMatmulWaitsForACollectiveOrTheReverse) {
  const Program step = gpu_step("base_num_decoder_layers=6", kOverlappedLoop);
  ASSERT_EQ(loops_of(step).size(), 2);
  for (const op::Scan* loop : loops_of(step)) {
    EXPECT_TRUE(loop->is_double_buffered);
    int collectives = 0;
    for (const Tensor& first : schedule(loop->body->outputs)) {
      const Node& node = first.node();
      collectives += node.is<op::Collective>() && first.shape().rank() > 1 ? 1 : 0;
      if (!node.is<op::Dot, op::Collective>()) continue;
      for (const Tensor& earlier : schedule(node.inputs))
        EXPECT_FALSE(node.is<op::Dot>() ? earlier.node().is<op::Collective>()
                                        : earlier.node().is<op::Dot>());
    }
    EXPECT_EQ(collectives, loop->reverse ? 14 : 7);
  }
}

TEST(LayerSchedules, ACycleHoldsOneLayerAheadAndNotOneCycle) {
  const Program step =
      gpu_step(family_keys("gemma3") + "base_num_decoder_layers=12", kOverlappedLoop);
  ASSERT_EQ(loops_of(step).size(), 2);
  for (const op::Scan* loop : loops_of(step)) {
    EXPECT_EQ(collectives_by_window(*loop->body, CollectiveKind::kAllGather),
              (std::map<int, int>{{0, 7}, {1, 7}, {2, 7}}));
  }
}

// The forms that are tried, if they fill these shares of the memory in turn.
std::vector<std::pair<std::string, LayerSchedule>> forms_tried(const std::string& keys,
                                                               const std::string& platform,
                                                               const std::vector<double>& shares) {
  const Config config = config_of(tiny("base_num_decoder_layers=4 " + keys + on_mesh("fsdp=2", 2)));
  std::vector<std::pair<std::string, LayerSchedule>> tried;
  first_fitting_form(programs_of(config, xla::target_of(platform, {})), int64_t{1} << 40,
                     [&](const StepForm& form) {
                       tried.emplace_back(form.remat_name, form.layers);
                       return shares.at(tried.size() - 1);
                     });
  return tried;
}

TEST(StepForms, LeaveAMarginAndEndWithThePlainLoop) {
  EXPECT_THAT(forms_tried("", "tpu", {0.99, 0.97}),
              ElementsAre(std::pair("none", kLoop), std::pair("minimal_with_context", kLoop)));
  EXPECT_THAT(forms_tried("remat_policy=full", "tpu", {0.99}),
              ElementsAre(std::pair("full", kLoop)));
  EXPECT_THAT(forms_tried("remat_policy=full scan_layers=true", "cuda", {1.1, 0.99}),
              ElementsAre(std::pair("full", kOverlappedLoop), std::pair("full", kLoop)));
  EXPECT_THAT(forms_tried("remat_policy=full scan_layers=false", "tpu", {1.1, 0.9}),
              ElementsAre(std::pair("full", kUnrolled), std::pair("full", kLoop)));
}

TEST(StepForms, GpusUnrollUnlessItGainsLittleOrCompilesForTooLong) {
  const auto chosen = [](const std::string& keys) {
    return forms_tried(keys, "cuda", {0})[0].second;
  };
  EXPECT_EQ(chosen(""), kUnrolled);
  EXPECT_EQ(chosen("base_num_decoder_layers=500"), kOverlappedLoop);
  EXPECT_EQ(
      chosen("remat_policy=full base_emb_dim=4096 base_mlp_dim=65536 max_target_length=65536"),
      kOverlappedLoop);
}

// How many values of gradients a device sums along `axis` in a step.
int64_t summed_values(const std::string& keys, const std::string& axis, CollectiveKind kind,
                      bool splits_norms = true) {
  const Config config = config_of(tiny(keys));
  const MeshMask mask = Mesh(mesh_options(config)).mask({axis});
  int64_t values = 0;
  Target target = xla::target_of("tpu", {});
  target.splits_norms = splits_norms;
  const Program step = scheduled_step(config, target, kLoop);
  for_each_node(step.function(), [&](const Node& node, int64_t times) {
    if (is_collective(node, kind) && (node.as<op::Collective>()->group.mask & mask) != 0 &&
        node.inputs[0].shape().has(kEmbed))
      values += times * node.inputs[0].shape().elements();
  });
  return values;
}

TEST(Accumulation, SumsGradientsAcrossReplicasOnceAStep) {
  for (const std::string& model :
       {std::string("logits_via_embedding=true"), family_keys("gemma3"), family_keys("deepseek3"),
        std::string("base_num_decoder_layers=4 num_pipeline_microbatches=2")}) {
    for (const char* mesh : {"data=2", "dcn_data=2 fsdp=2", "data=2 tensor=2"}) {
      const bool is_pipelined = model.find("pipeline") != std::string::npos;
      const std::string keys = model + " sharding_tolerance=1" +
                               on_mesh(std::string(mesh) + (is_pipelined ? " pipeline=2" : ""), 8);
      // After a split norm, a router's gradient would be summed in parts, and so count for less.
      const int64_t once = summed_values(keys, "data", CollectiveKind::kAllReduce, false);
      const int64_t accumulated = summed_values(keys + " gradient_accumulation_steps=8", "data",
                                                CollectiveKind::kAllReduce);
      EXPECT_GT(accumulated, 0) << keys;
      EXPECT_LE(accumulated, once) << keys;
    }
  }
}

TEST(Accumulation, WithZeRO1ScattersThemOnceAndTrainsAsOneBatchDoes) {
  const std::string keys =
      "shard_optimizer_over_data=true gradient_accumulation_steps=4" + on_mesh("data=2 fsdp=2", 4);
  EXPECT_EQ(summed_values(keys, "data", CollectiveKind::kAllReduce), 0);
  EXPECT_EQ(summed_values(keys, "data", CollectiveKind::kReduceScatter),
            summed_values(on_mesh("data=2 fsdp=2", 4), "data", CollectiveKind::kAllReduce));

  const auto trained = [](const std::string& more) {
    Trainee trainee(tiny("dtype=float32 " + more));
    Values found;
    for (int step = 0; step < 3; ++step) {
      const Metrics metrics = train_step(trainee.learner, varied_rows(trainee.config), step);
      found.insert(found.end(), {static_cast<float>(metrics[metric::kLoss]),
                                 static_cast<float>(metrics[metric::kRawGradientNorm])});
    }
    return found;
  };
  EXPECT_LT(relative_error(trained(keys), trained("per_device_batch_size=16")), 1e-5);
}

}  // namespace
}  // namespace weft::testing
