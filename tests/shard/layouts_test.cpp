// Every layout must train the model that one device trains, and must really divide the work.
#include <gtest/gtest.h>

#include <cmath>

#include "support/families.h"
#include "support/learning.h"
#include "support/meshes.h"
#include "support/program_facts.h"
#include "support/tags.h"
#include "weft/base/error.h"
#include "weft/io/json.h"

namespace weft::testing {
namespace {

Batch packed_batch(const Config& config, uint32_t seed) {
  Bench bench(seed);
  const int64_t length = config.integer("max_target_length");
  std::vector<std::vector<Tokens>> rows(config.integer("global_batch_size_to_train_on"));
  for (std::vector<Tokens>& row : rows) {
    for (int64_t room = length - bench.between(0, 2); room > 0; room -= std::ssize(row.back())) {
      row.emplace_back(std::min(room, bench.between(2, length)));
      // Each token follows from the one before, so there is something to learn.
      auto token = static_cast<int32_t>(bench.between(0, 1000));
      for (int32_t& slot : row.back())
        slot = token = (token * 5 + 3) % static_cast<int32_t>(config.integer("vocab_size"));
    }
  }
  return batch_of(rows, length);
}

struct Trained {
  // Blank routers find all experts alike, so at first every token chooses the first ones.
  Trained(const std::string& arguments, int steps, CpuOptions options = {},
          bool has_blank_routers = false) {
    Trainee trainee(arguments + " eval_interval=1 steps=" + std::to_string(steps), options);
    for (const TensorSlot& slot : trainee.learner.parameter_slots()) {
      if (has_blank_routers && slot.name.ends_with("gate.kernel"))
        trainee.set_tensor(slot.name, Values(slot.whole.elements()));
    }
    for (int step = 0; step < steps; ++step)
      metrics.push_back(train_step(trainee.learner, packed_batch(trainee.config, step), step));
    Config one_pass = trainee.config;
    one_pass.derive("global_batch_size_to_train_on", one_pass.value("micro_batch_size_to_eval_on"));
    evaluation = trainee.learner.evaluate(packed_batch(one_pass, 99));
    weights = trainee.weights();
    devices = trainee.config.real("num_target_devices");
    work = multiply_adds(trainee.learner.programs().training(
        trainee.config.integer("micro_batch_size_to_train_on"), {}));
    for (const auto& [name, buffer] : trainee.learner.buffers()) {
      if (name.find("decoder") != std::string::npos || name.find("embedder") != std::string::npos) {
        state_bytes += static_cast<double>(buffer->type().bytes());
      }
    }
  }

  double difference_from(const Trained& other) const {
    double largest =
        std::abs(evaluation.mean(metric::kLoss) / other.evaluation.mean(metric::kLoss) - 1);
    for (size_t step = 0; step < metrics.size(); ++step) {
      if (metrics[step][metric::kCount] != other.metrics[step][metric::kCount]) return INFINITY;
      for (const auto& [name, value] : other.metrics[step].values) {
        if (metrics[step][name] == value) continue;
        const double error = std::abs(metrics[step][name] / value - 1);
        largest = std::isnan(error) ? INFINITY : std::max(largest, error);
      }
    }
    return largest;
  }

  std::vector<Metrics> metrics;
  Metrics evaluation;
  Values weights;
  double devices;
  double work;
  double state_bytes = 0;
};

// Whatever back end is under test, it is compared with one device of the CPU's.
Trained reference_run(const std::string& arguments, int steps) {
  const WithBackend cpu("");
  return {arguments, steps};
}

constexpr const char* kTraining =
    " dtype=float32 learning_rate=0.003 dropout_rate=0.1 gradient_accumulation_steps=2 "
    "gradient_clipping_threshold=0.5 z_loss_multiplier=1e-3 ";

struct Case {
  std::string layout;
  // At most this share of the one-device run's bytes of state.
  double state;
  // At most this many times an equal share of its work. A pipeline has idle ticks.
  double work = 1;
  int64_t rows = 8;
  bool is_sampled = false;  // For XLA, which takes seconds to compile each.
};

Case sampled(Case example) {
  example.is_sampled = true;
  return example;
}

std::ostream& operator<<(std::ostream& out, const Case& example) {
  return out << example.layout << (example.is_sampled ? " (sampled)" : "");
}

class Layouts : public ::testing::TestWithParam<Case> {};

ON_XLA("(sampled)");
TEST_P(Layouts, TrainTheSameModelWithAShareOfTheWork) {
  const Case& example = GetParam();
  const std::string model = std::string(kTraining) +
                            "base_emb_dim=32 base_num_decoder_layers=8 base_num_query_heads=8 "
                            "base_num_kv_heads=4 head_dim=4 "
                            "base_mlp_dim=48 vocab_size=64 max_target_length=16 ";
  std::string shared;
  for (const std::string& word : words(example.layout)) {
    if (word.starts_with('+')) shared += word.substr(1) + ' ';
  }
  std::string layout = example.layout;
  std::erase(layout, '+');
  static std::map<std::string, Trained> references;
  const std::string alone = model + on_mesh(shared, example.rows);
  if (!references.contains(alone)) references.emplace(alone, reference_run(alone, 20));
  const Trained& reference = references.at(alone);
  ASSERT_GT(reference.metrics[0][metric::kRawGradientNorm], 0.5);

  const Trained trained(model + on_mesh(layout, example.rows), 20);
  EXPECT_LT(trained.difference_from(reference), 1e-4);
  EXPECT_LT(relative_error(trained.weights, reference.weights), 1e-4);
  EXPECT_LE(trained.work / reference.work * trained.devices, example.work * 1.001);
  // The norms' scales are too small to shard on most axes.
  EXPECT_LE(trained.state_bytes / reference.state_bytes, example.state + 0.01);
  RecordProperty("relative_error", fmt::format("{:.2g}", trained.difference_from(reference)));
}

// A pipeline of S stages, M microbatches and R repeats runs MR + S - 1 ticks, of which MR are real.
constexpr double bubble(double stages, double items, double delay = 1) {
  return (items + delay * (stages - 1)) / items;
}
// The embedding and the output weights, 7% of the model, are not in a pipeline.
constexpr double staged(double stages) { return 0.07 + 0.93 / stages; }

// A "+" marks a key of the model, which the one-device run gets too.
INSTANTIATE_TEST_SUITE_P(
    Of, Layouts,
    ::testing::Values(
        sampled(Case{"data=4", 1}), Case{"fsdp=8", 1. / 8}, Case{"fsdp_transpose=4", 1. / 4},
        sampled(Case{"tensor=4", 1. / 4}), Case{"tensor_transpose=4", 1. / 4},
        Case{"tensor_sequence=4", 1. / 4}, Case{"sequence=4", 1. / 4},
        sampled(Case{"context=4", 1. / 4}),
        Case{"context=4 context_parallel_strategy=ring", 1. / 4},
        Case{"context=4 context_parallel_strategy=ulysses", 1. / 4},
        sampled(Case{"context=2 context_usp_ulysses=2 context_parallel_strategy=usp", 1. / 4}),
        Case{"context=2 context_parallel_strategy=ring +attention_type=full", 1. / 2},
        Case{"fsdp=4 custom_mesh_and_rule=pure-fsdp", 1. / 4},
        sampled(Case{"context=2 context_parallel_load_balance=false", 1. / 2}),
        Case{"context=2 context_parallel_reorder_strategy=striped context_parallel_strategy=ring "
             "remat_policy=full",
             1. / 2},
        Case{"context_autoregressive=2", 1. / 2}, Case{"context_usp_ulysses=2", 1. / 2},
        sampled(Case{"expert=2", 1. / 2}), Case{"autoregressive=2", 1. / 2},
        Case{"data=4 shard_optimizer_over_data=true", (1 + 2. / 4) / 3},
        sampled(Case{"pipeline=2", staged(2), bubble(2, 8)}),
        Case{"pipeline=4 num_layers_per_pipeline_stage=2 num_pipeline_microbatches=8", staged(4),
             bubble(4, 8)},
        Case{"pipeline=2 pipeline_delay_activation_forwarding=true num_layers_per_pipeline_stage=2",
             staged(2), bubble(2, 8, 2)},
        sampled(Case{"pipeline=2 pipeline_parallel_layers=6 remat_policy=minimal",
                     0.07 + 0.93 * 5 / 8, bubble(2, 6)}),
        Case{"data=2 fsdp=4", 1. / 4}, Case{"fsdp=2 fsdp_transpose=2", 1. / 4},
        Case{"fsdp=4 tensor=2", 1. / 8}, sampled(Case{"tensor=2 tensor_transpose=2", 1. / 4}),
        Case{"tensor=2 tensor_sequence=2", 1. / 4},
        Case{"sequence=2 context=2 context_parallel_strategy=ring", 1. / 4},
        sampled(Case{"fsdp=2 context=4", 1. / 8}),
        Case{"pipeline=4 tensor=2 remat_policy=full", staged(4) / 2, bubble(4, 8)},
        Case{"pipeline=2 fsdp=2 num_layers_per_pipeline_stage=2", staged(2) / 2, bubble(2, 4)},
        sampled(Case{"pipeline=2 fsdp=4 pipeline_fsdp_ag_once=true", staged(2) / 4, bubble(2, 8)}),
        Case{"pipeline=2 fsdp_transpose=2 tensor_transpose=2", staged(2) / 4, bubble(2, 8)},
        Case{"pipeline=2 sequence=2 tensor_sequence=2", staged(2) / 4, bubble(2, 8)},
        Case{"pipeline=2 data=2 context=2 context_parallel_strategy=ring "
             "shard_optimizer_over_data=true",
             staged(2) / 3, bubble(2, 8)},
        sampled(Case{"data=2 fsdp=2 tensor=2 shard_optimizer_over_data=true", 1. / 6}),
        Case{"fsdp=2 sequence=2 tensor_sequence=2", 1. / 8},
        Case{"dcn_data=2 fsdp=2 tensor=2", 1. / 4},
        sampled(Case{"dcn_fsdp=2 fsdp=2 context=2", 1. / 8}),
        Case{"dcn_pipeline=2 fsdp=2 tensor=2", staged(2) / 4, bubble(2, 8)},
        Case{"pipeline=2 fsdp=2 context=2 tensor=2", staged(2) / 8, bubble(2, 8)},
        sampled(Case{"data=2 fsdp=2 sequence=2 tensor_transpose=2", 1. / 8}),
        // A quarter of a row for each device, and half a row, where two devices have only padding.
        Case{"fsdp=2 tensor=4", 1. / 8, 1, 2}, Case{"fsdp=4", 1. / 4, 2, 2},
        // Twice as many shards as key heads, so that half of those projections are padding.
        Case{"tensor=8", 0.14, 1.12},
        sampled(Case{"tensor=4 +vocab_size=61 +logits_via_embedding=true", 1. / 4, 1.01}),
        Case{"fsdp=3", 11. / 32, 9. / 8},
        Case{"fsdp=2 tensor=2 +decoder_block=default +opt_type=adam_pax", 1. / 4},
        sampled(Case{"fsdp=2 tensor=2 +opt_type=sgd +learning_rate=0.1", 1. / 4}),
        Case{"pipeline=2 tensor=2 +decoder_block=simple_mlp +learning_rate=0.001", 0.3,
             bubble(2, 8)}));

// Experts' buffers have spare room, so their work shows no share.
class ExpertLayouts : public ::testing::TestWithParam<std::pair<const char*, Case>> {};

ON_XLA("(sampled)");
TEST_P(ExpertLayouts, TrainTheSameModel) {
  const auto& [family, example] = GetParam();
  const std::string model =
      kTraining + family_keys(family) +
      "base_emb_dim=32 base_num_query_heads=4 base_num_kv_heads=2 head_dim=8 base_mlp_dim=48 "
      "vocab_size=64 "
      "max_target_length=16 warmup_steps_fraction=0 adam_eps=1e-4 sharding_tolerance=0.2 ";
  const Trained reference = reference_run(model + on_mesh("", 8), 4);
  ASSERT_GT(reference.metrics[0][metric::kRawGradientNorm], 0.5);
  const Trained trained(model + on_mesh(example.layout, 8), 4);
  EXPECT_LT(trained.difference_from(reference), 1e-4);
  EXPECT_LT(relative_error(trained.weights, reference.weights), 1e-4);
  EXPECT_LE(trained.state_bytes / reference.state_bytes, example.state + 0.02);
}

INSTANTIATE_TEST_SUITE_P(
    Of, ExpertLayouts,
    ::testing::Values(
        std::pair("mixtral", sampled(Case{"expert=2 tensor=2", 1. / 4})),
        std::pair("mixtral", Case{"expert=4 fsdp=2 use_ring_of_experts=true", 1. / 8}),
        std::pair(
            "dropping",
            Case{"expert=4 expert_shard_attention_option=context context_parallel_strategy=ring",
                 1. / 4}),
        std::pair("mixtral", Case{"expert=4 fsdp=2 custom_mesh_and_rule=ep-as-cp", 1. / 8}),
        std::pair("mixtral",
                  Case{"expert=2 context_parallel_strategy=ulysses custom_mesh_and_rule=ep-as-cp",
                       1. / 2}),
        std::pair(
            "mixtral",
            Case{"expert=2 fsdp_transpose=2 custom_mesh_and_rule=ep-as-dp sharding_tolerance=1",
                 1. / 3}),
        std::pair("deepseek3",
                  Case{"expert=2 context=2 fsdp=2 custom_mesh_and_rule=cp-as-ep", 1. / 7}),
        std::pair("mixtral", sampled(Case{"expert=2 context=2 use_ring_of_experts=true "
                                          "custom_mesh_and_rule=cp-as-ep-dense-no-cp",
                                          1. / 3})),
        std::pair("mixtral",
                  Case{"expert=2 context=2 custom_mesh_and_rule=cp-as-ep-dense-fsdp", 0.4}),
        std::pair("mixtral", Case{"expert=2 tensor=2 custom_mesh_and_rule=tp-as-ep", 1. / 4}),
        std::pair(
            "mixtral",
            sampled(Case{
                "expert=2 fsdp=2 custom_mesh_and_rule=fsdp-as-dp-for-attn sharding_tolerance=1",
                1. / 3})),
        std::pair(
            "deepseek3",
            Case{"expert=2 fsdp=2 custom_mesh_and_rule=fsdp-as-dp-for-attn-rf sharding_tolerance=1",
                 0.4}),
        std::pair("mixtral",
                  Case{"pipeline=2 expert=2 tensor=2 custom_mesh_and_rule=pipeline-large-moe",
                       1. / 6}),
        std::pair("mixtral",
                  Case{"expert=2 fsdp=2 custom_mesh_and_rule=shard-exp-on-fsdp", 1. / 4}),
        std::pair("mixtral",
                  Case{"expert=2 fsdp=2 custom_mesh_and_rule=expert-on-fsdp-ep", 1. / 4}),
        std::pair("deepseek3", Case{"expert=2 fsdp_transpose=2 fsdp=2 custom_mesh_and_rule=2d-fsdp "
                                    "sharding_tolerance=1",
                                    1. / 4}),
        std::pair("mixtral",
                  Case{"expert=4 fsdp=2 custom_mesh_and_rule_for_eval=ep-as-cp", 1. / 8}),
        std::pair("mixtral", sampled(Case{"expert=2 context=2 custom_mesh_and_rule=cp-as-ep "
                                          "custom_mesh_and_rule_for_eval=ep-as-cp",
                                          1. / 4})),
        std::pair("qwen3_moe", Case{"fsdp=4 shard_exp_on_fsdp=true", 1. / 4}),
        std::pair("deepseek3", Case{"pipeline=2 expert=2 fsdp=2", 1. / 4}),
        std::pair("gpt_oss",
                  sampled(Case{"pipeline=2 expert=2 tensor=2 use_ring_of_experts=true "
                               "num_layers_per_pipeline_stage=2 pipeline_parallel_layers=4",
                               1. / 6})),
        std::pair("llama4", Case{"expert=4 context=2 remat_policy=minimal", 1. / 8}),
        std::pair("qwen3_next", Case{"pipeline=2 fsdp=2 tensor=2 num_layers_per_pipeline_stage=2 "
                                     "pipeline_parallel_layers=4",
                                     1. / 5})));

// Every token chooses one expert, and the others get none. On one device of the CPU back end, that
// is a single grouped matmul with no overflow.
class CollapsedRouters : public ::testing::TestWithParam<std::pair<const char*, const char*>> {};

ON_XLA("expert=2 fsdp=2");
TEST_P(CollapsedRouters, DropNoToken) {
  const auto& [family, layout] = GetParam();
  const std::string model = kTraining + family_keys(family) +
                            "base_emb_dim=32 base_num_query_heads=4 base_num_kv_heads=2 head_dim=8 "
                            "base_mlp_dim=48 vocab_size=64 max_target_length=16 adam_eps=1e-4 "
                            "warmup_steps_fraction=0 sharding_tolerance=0.2 num_experts_per_tok=1 "
                            "gradient_accumulation_steps=1 ";
  const Trained trained(model + "ragged_buffer_factor=0.75" + on_mesh(layout, 8), 2, {}, true);
  const WithBackend cpu("");
  const Trained reference(model + on_mesh("", 8), 2, {}, true);
  ASSERT_GE(reference.metrics[0][metric::kExpertImbalance], 4);
  EXPECT_LT(trained.difference_from(reference), 1e-4);
  EXPECT_LT(relative_error(trained.weights, reference.weights), 1e-4);
}

INSTANTIATE_TEST_SUITE_P(
    Of, CollapsedRouters,
    ::testing::Values(std::pair("mixtral", "expert=2 fsdp=2 remat_policy=full"),
                      std::pair("mixtral", "pipeline=2 expert=4"),
                      std::pair("dropping", "expert=4 remat_policy=minimal"),
                      std::pair("qwen3_moe", "expert=2 tensor=2 use_ring_of_experts=true"),
                      std::pair("qwen3_next", "fsdp=2"), std::pair("gpt_oss", "expert=2 tensor=2"),
                      std::pair("deepseek2", "expert=2 data=2"),
                      std::pair("deepseek3", "expert=4 context=2"), std::pair("llama4", "expert=4"),
                      std::pair("envy", "expert=2")));

// The layers of a pipeline come in twos of `period`.
std::string random_layout(Bench& bench, int64_t layers, int64_t& rows, int64_t period = 1) {
  const auto one_of = [&](const Strings& choices) {
    return ' ' + choices[bench.between(0, std::ssize(choices) - 1)];
  };
  Strings axes = {"data",    "fsdp",          "fsdp_transpose",   "sequence",
                  "context", "tensor",        "tensor_transpose", "tensor_sequence",
                  "expert",  "autoregressive"};
  std::string layout =
      one_of({"", "context_parallel_strategy=ring", "context_parallel_strategy=ulysses"}) +
      one_of({"", "shard_optimizer_over_data=true"}) +
      one_of({"", "remat_policy=full", "remat_policy=minimal"}) + " sharding_tolerance=1";
  int64_t room = 12;
  if (layers >= 2 * period && bench.between(0, 2) == 0) {
    const bool is_delayed = bench.between(0, 1) == 1;
    rows = is_delayed ? 4 * bench.between(1, 2) : 2 * bench.between(1, 3);
    layout += fmt::format(
                  " pipeline=2 pipeline_parallel_layers={} pipeline_delay_activation_forwarding={} "
                  "num_layers_per_pipeline_stage={}",
                  layers - layers % (2 * period), is_delayed, period) +
              one_of({"", "pipeline_fsdp_ag_once=true"});
    room /= 2;
  }
  for (int64_t count = bench.between(1, 3); count > 0 && room >= 2; --count) {
    const auto axis = axes.begin() + bench.between(0, std::ssize(axes) - 1);
    const int64_t size = bench.between(2, std::min<int64_t>(room, 5));
    layout += fmt::format(" {}={}", *axis, size);
    axes.erase(axis);
    room /= size;
  }
  return layout;
}

SUITE_THREADED(RandomLayouts);

ON_XLA();
SWEEP();
TEST(RandomLayouts, TrainTheSameModelOnAnyShape) {
  for_seeds(sweep_cases(24, 120), [](uint32_t seed) -> std::string {
    Bench bench(seed);
    const int64_t layers = bench.between(1, 5);
    const int64_t kv_heads = bench.between(1, 4);
    const std::string model =
        kTraining + fmt::format(
                        "base_num_decoder_layers={} base_num_kv_heads={} base_num_query_heads={} "
                        "head_dim={} base_emb_dim={} "
                        "base_mlp_dim={} vocab_size={} max_target_length={} "
                        "logits_via_embedding={} decoder_block={} "
                        "gradient_accumulation_steps={} warmup_steps_fraction=0 adam_eps=1e-4 "
                        "mlp_activations={} ",
                        layers, kv_heads, kv_heads * bench.between(1, 3), 2 * bench.between(1, 3),
                        bench.between(8, 24), bench.between(1, 24), bench.between(3, 40),
                        bench.between(4, 20), bench.between(0, 1),
                        bench.between(0, 2) == 0 ? "default" : "llama2", bench.between(1, 2),
                        bench.between(0, 2) == 0 ? "[sigmoid]" : "[silu,linear]");
    int64_t rows = bench.between(1, 7);
    const std::string layout = random_layout(bench, layers, rows);
    const Trained trained(model + on_mesh(layout, rows), 3, {.plain = bench.between(0, 4) == 0});
    const Trained reference = reference_run(model + on_mesh("", rows), 3);
    const double error = trained.difference_from(reference);
    const bool is_divided =
        trained.work < reference.work || trained.state_bytes < reference.state_bytes || rows == 1;
    return error < 1e-4 && is_divided
               ? ""
               : fmt::format("off by {}: {}{}", error, model, on_mesh(layout, rows));
  });
}

ON_XLA();
SWEEP();
TEST(RandomFamilyLayouts, TrainTheSameModelOnAnyShape) {
  const std::vector<FamilyCase> families = family_cases();
  for_seeds(sweep_cases(8, 30), [&](uint32_t seed) -> std::string {
    Bench bench(seed);
    const FamilyCase& family = families[bench.between(0, std::ssize(families) - 1)];
    const int64_t kv_heads = bench.between(1, 3);
    // With sparse_matmul, MaxText's checks want the mesh to divide the sizes.
    const std::string model = kTraining + family.keys +
                              fmt::format(
                                  "base_num_kv_heads={} base_num_query_heads={} head_dim=8 "
                                  "base_emb_dim={} base_mlp_dim={} vocab_size={} "
                                  "max_target_length={} gradient_accumulation_steps={} opt_type={} "
                                  "warmup_steps_fraction=0 adam_eps=1e-4 "
                                  "sparse_matmul=false ",
                                  kv_heads, kv_heads * bench.between(1, 3), bench.between(12, 24),
                                  bench.between(6, 24), bench.between(20, 40), bench.between(8, 20),
                                  bench.between(1, 2), bench.between(0, 4) == 0 ? "muon" : "adamw");
    int64_t rows = bench.between(1, 7);
    std::string layout = random_layout(
        bench, family.layers - (family.name.starts_with("deepseek") ? 1 : 0), rows, family.period);
    if (layout.find("expert=") != std::string::npos) {
      layout += fmt::format(" use_ring_of_experts={} expert_shard_attention_option={}",
                            bench.between(0, 1), bench.between(0, 1) == 0 ? "fsdp" : "context");
    }
    if (seed % 2 == 1) layout += " ragged_buffer_factor=0.6";
    std::string complaint;
    try {
      const Trained trained(model + on_mesh(layout, rows), 2, {.plain = bench.between(0, 6) == 0});
      const double error = trained.difference_from(reference_run(model + on_mesh("", rows), 2));
      if (error < 1e-4) return "";
      complaint = fmt::format("off by {}", error);
    } catch (const Error& error) {
      complaint = error.what();
    }
    return fmt::format("{}: {} {}{}", complaint, family.name, model, on_mesh(layout, rows));
  });
}

}  // namespace
}  // namespace weft::testing
