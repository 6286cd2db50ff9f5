// parameter_memory_host_offload: the same training, with a layer at a time on the device.
#include <gtest/gtest.h>

#include "support/families.h"
#include "support/learning.h"
#include "support/meshes.h"
#include "weft/config/fine_tuning.h"
#include "weft/graph/node.h"

namespace weft::testing {
namespace {

// The CPU back end, where a transfer does nothing, for programs that have them.
class CpuWithHostMemory final : public Backend {
 public:
  explicit CpuWithHostMemory(std::unique_ptr<Backend> cpu) : cpu_(std::move(cpu)) {}
  std::string description() const override { return cpu_->description(); }
  Target target(const CompileOptions& /*options*/) const override {
    return {.has_host_memory = true,
            .prefetches_gathers = false,
            .buckets_collectives = false,
            .needs_layer_overlap = true};
  }
  std::vector<int64_t> local_devices() const override { return cpu_->local_devices(); }
  int64_t available_bytes() const override { return cpu_->available_bytes(); }
  std::unique_ptr<Buffer> allocate(const TensorType& type) override { return cpu_->allocate(type); }
  std::unique_ptr<Executable> compile(const Program& program,
                                      const CompileOptions& options) override {
    return cpu_->compile(program, options);
  }

 private:
  std::unique_ptr<Backend> cpu_;
};

// Follows XLA's rules for values on the host, and fails the test where a program breaks one.
class HostRules {
 public:
  explicit HostRules(const Program& program) {
    const Function& function = program.function();
    for (size_t i = 0; i < function.inputs.size(); ++i) {
      if (program.is_on_host(program.input_names()[i])) on_host_.insert(function.inputs[i]);
    }
    walk(function);
    for (size_t i = 0; i < function.outputs.size(); ++i) {
      const std::string& name = program.output_names()[i];
      EXPECT_EQ(on_host_.contains(function.outputs[i]), program.is_on_host(name)) << name;
    }
  }

  int64_t most_layers = 0;  // In one transfer.

 private:
  void walk(const Function& function) {
    for (const Tensor& first : schedule(function.outputs)) {
      const Node& node = first.node();
      const auto is_on_host = [&](const Tensor& x) { return on_host_.contains(x); };
      if (const auto* scan = node.as<op::Scan>()) {
        walk_loop(first, *scan);
      } else if (const auto* transfer = node.as<op::Transfer>()) {
        EXPECT_NE(is_on_host(node.inputs[0]), transfer->to_host);
        if (transfer->to_host) on_host_.insert(first);
        if (const Shape& shape = first.shape(); shape[0].axis.name == "stacked_layers")
          most_layers = std::max(most_layers, shape[0].size);
      } else if (std::ranges::any_of(node.inputs, is_on_host)) {
        EXPECT_TRUE((node.is<op::Slice, op::UpdateSlice>())) << name_of(node.op);
        EXPECT_FALSE(node.inputs[0].node().is<op::Slice>());
        on_host_.insert(first);
      }
    }
  }

  void walk_loop(const Tensor& first, const op::Scan& scan) {
    const Function& body = *scan.body;
    for (size_t i = 0; i < body.inputs.size(); ++i) {
      if (on_host_.contains(first.node().inputs[i])) on_host_.insert(body.inputs[i]);
    }
    walk(body);
    for (int i = 0; i < std::ssize(body.outputs); ++i) {
      if (on_host_.contains(body.outputs[i])) on_host_.insert(first.sibling(i));
    }
  }

  TensorSet on_host_;
};

struct OffloadCase {
  std::string family;
  std::string keys;
  bool moves_whole_moments = false;
};

std::ostream& operator<<(std::ostream& out, const OffloadCase& example) {
  return out << example.family << ' ' << example.keys;
}

class OffloadedWeights : public ::testing::TestWithParam<OffloadCase> {
 protected:
  static std::string keys() {
    return tiny(family_keys(GetParam().family) +
                "eval_interval=1 warmup_steps_fraction=0 "
                "sharding_tolerance=1 parameter_memory_host_offload=true" +
                on_mesh(GetParam().keys, 4));
  }

  static std::vector<double> two_steps(Learner& learner, const Config& config) {
    const auto batch = [&](int64_t rows) {
      std::vector<std::vector<Tokens>> documents;
      for (int32_t row = 0; row < rows; ++row)
        documents.push_back({document(9, row), document(7, row + 8)});
      return batch_of(documents, row_length(config));
    };
    std::vector<double> found;
    for (int step = 0; step < 2; ++step) {
      const Metrics metrics =
          train_step(learner, batch(config.integer("global_batch_size_to_train_on")), step);
      found.insert(found.end(), {metrics[metric::kLoss], metrics[metric::kGradientNorm],
                                 metrics[metric::kParameterNorm]});
    }
    found.push_back(learner.evaluate(batch(4)).mean(metric::kLoss));
    return found;
  }

  const WithBackend cpu_{""};
};

TEST_P(OffloadedWeights, TrainTheSameModelALayerAtATime) {
  Trainee usual(keys());
  Trainee offloading(usual.config, std::make_unique<CpuWithHostMemory>(test_backend(usual.config)));
  Learner& learner = offloading.learner;
  const std::vector<double> expected = two_steps(usual.learner, usual.config);
  const std::vector<double> found = two_steps(learner, usual.config);
  for (size_t i = 0; i < found.size(); ++i) EXPECT_NEAR(found[i] / expected[i], 1, 1e-5) << i;
  for (const auto& [name, buffer] : usual.learner.buffers()) {
    if (name.starts_with("metrics/") || !is_float(buffer->type().dtype)) continue;
    EXPECT_LT(relative_error(learner.buffers().at(name)->values<float>(), buffer->values<float>()),
              1e-4)
        << name;
  }

  const StepPrograms& programs = learner.programs();
  const Program step =
      with_layers_scheduled(programs.training(4, {}), LayerSchedule::kOverlappedLoop);
  for (const Program& program :
       {step, programs.evaluation(4), programs.weight_layout().initialization(0),
        programs.optimizer_initialization()}) {
    const int64_t layers = HostRules(program).most_layers;
    EXPECT_EQ(layers > 1, GetParam().moves_whole_moments && program.name() == kTrainStep)
        << program.name();
    for (const Parameter& parameter : programs.placement().parameters()) {
      const bool is_used = program.buffer_types().contains(parameter.buffer());
      if (!is_used || parameter.use.kind != WeightUse::Kind::kMatrix) continue;
      EXPECT_TRUE(program.is_on_host(parameter.buffer())) << parameter.name;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    Of, OffloadedWeights,
    ::testing::Values(
        OffloadCase{"gemma3", "fsdp=2 remat_policy=full optimizer_memory_host_offload=true"},
        OffloadCase{"deepseek3",
                    "fsdp=2 data=2 shard_optimizer_over_data=true "
                    "gradient_accumulation_steps=2"},
        OffloadCase{"mistral",
                    "pipeline=2 base_num_decoder_layers=8 opt_type=sgd "
                    "num_layers_per_pipeline_stage=2 quantization=fp8"},
        OffloadCase{"mistral", "opt_type=muon optimizer_memory_host_offload=true", true},
        OffloadCase{"mistral", "use_dpo=true learning_rate=0.01"},
        OffloadCase{"mistral", "tensor=2 lora.enable_lora=true lora.use_dora=true"}));

TEST(OffloadedNarrowWeights, TravelPackedALayerAtATime) {
  const StepPrograms programs =
      programs_of(config_of(tiny("lora.enable_lora=true lora.lora_weight_qtype=int8 "
                                 "parameter_memory_host_offload=true")),
                  {.has_host_memory = true});
  const Program step = programs.training(2, {});
  EXPECT_EQ(HostRules(step).most_layers, 1);
  ASSERT_FALSE(programs.weight_layout().matrices.packed().empty());
  for (const auto& [name, unpack] : programs.weight_layout().matrices.packed()) {
    EXPECT_TRUE(step.is_on_host(name)) << name;
    EXPECT_EQ(step.buffer_types().at(name).dtype, DType::kInt32) << name;
  }
}

}  // namespace
}  // namespace weft::testing
