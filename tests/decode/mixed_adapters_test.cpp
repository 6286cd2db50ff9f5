// Several adapters in one batch, against the same adapters merged into their base.
#include <hwy/targets.h>

#include <numeric>
#include <random>

#include "support/backends.h"
#include "support/decoding.h"
#include "support/errors.h"
#include "support/families.h"
#include "support/meshes.h"
#include "support/tags.h"
#include "weft/backend/cpu/simd/kernels.h"
#include "weft/checkpoint/formats/views.h"
#include "weft/decode/adapter_tables.h"
#include "weft/job/options/model.h"
#include "weft/models/decoder.h"

namespace weft::testing {
namespace {

class RandomFactors final : public TensorStore {
 public:
  explicit RandomFactors(uint32_t seed) : random_(seed) {}

  const NamedShape& add(const std::string& name, const std::vector<int64_t>& shape) {
    tensors.push_back({name, shape});
    for (int64_t i = 0; i < tensors.back().whole().elements(); ++i)
      values_[name].push_back(std::uniform_real_distribution<float>(-0.2F, 0.2F)(random_));
    return tensors.back();
  }

  void read(const std::string& name, const Box& /*whole*/, std::span<float> values) override {
    std::ranges::copy(values_.at(name), values.begin());
  }

 private:
  std::mt19937 random_;
  std::map<std::string, Values> values_;
};

// Of every `step`th linear layer. Their ranks go from 1 to `largest_rank`.
Adapter random_adapter(const ModelOptions& model, int64_t largest_rank, int64_t step) {
  const auto store = std::make_shared<RandomFactors>(largest_rank);
  Adapter adapter = {.tables = Tables::of(model), .store = store};
  int64_t seen = 0;
  for (const Parameter& weight : parameters_of(model)) {
    for (int64_t layer = 0; layer < weight.layers.elements(); ++layer) {
      if (!takes_mixed_adapters(weight) || ++seen % step != 0) continue;
      const std::string name = weight.layer_name(layer);
      const int64_t rank = 1 + seen / step % largest_rank;
      adapter.sizes[name] = {rank, static_cast<double>(2 + seen % 3)};
      std::vector<int64_t> down = weight.layer_shape().only(weight.use.inputs).sizes();
      std::vector<int64_t> up = weight.layer_shape().without(weight.use.inputs).sizes();
      down.push_back(rank);
      up.insert(up.begin(), rank);
      adapter.factors.push_back(store->add(name + std::string(kAdapterDown), down));
      adapter.factors.push_back(store->add(name + std::string(kAdapterUp), up));
    }
  }
  return adapter;
}

class MixedBatch : public ::testing::Test {
 protected:
  // Each row's. Five tokens of one adapter fill more than a tile.
  static inline const std::vector<int32_t> kChoices = {2, 0, 1, 3, 2, 2, 0, 2, 2};

  void make_base(const std::string& family) {
    keys_ = tiny(family_keys(family) + " capacity_factor=-1");
    base_.emplace(stirred_weights(keys_, dir_.path(family)));
    const ModelOptions model = model_options(config_of(keys_));
    adapters_ = {random_adapter(model, 3, 1), random_adapter(model, 9, 2),
                 random_adapter(model, 1, 5)};
  }

  // For each of those rows, the logits after its prompt and after one more token.
  std::vector<Values> logits(const std::string& keys, const Checkpoint& weights,
                             std::span<const Adapter> adapters,
                             const std::map<int32_t, int32_t>& adapter_by_row) const {
    const Config config = config_of(keys_ + keys + backend_keys() +
                                    " max_target_length=32 pagedattn_tokens_per_page=16");
    Runtime runtime(test_backend(config));
    Runner runner = Runner::load(decoding_layout_options(config, runtime.backend().target()),
                                 runner_options(config, std::ssize(kChoices)), weights, runtime,
                                 "model", adapters);
    std::vector<Tokens> tokens(kChoices.size());
    std::vector<Tokens> pages(kChoices.size());
    std::vector<RowStep> rows;
    for (const auto& [row, adapter] : adapter_by_row) {
      tokens[row] = document(3 + row, 5 + row);
      pages[row] = {2 * row, 2 * row + 1};
      rows.push_back({std::span(tokens[row]).first(2 + row), 0, pages[row], row});
      rows.back().adapter = adapter;
    }
    std::vector<Values> found(kChoices.size());
    for (int step = 0; step < 2; ++step) {
      const std::span<const float> all = runner.run(rows);
      const int64_t vocab = runner.model().vocab;
      for (int64_t i = 0; i < std::ssize(rows); ++i) {
        RowStep& row = rows[i];
        std::ranges::copy(all.subspan(i * vocab, vocab), std::back_inserter(found[row.batch_slot]));
        row.start = std::ssize(row.tokens);
        row.tokens = std::span(tokens[row.batch_slot]).last(1);
      }
    }
    return found;
  }

  std::vector<Values> mixed(const std::string& keys = "") const {
    std::map<int32_t, int32_t> all;
    for (int32_t row = 0; row < std::ssize(kChoices); ++row) all[row] = kChoices[row];
    return logits(keys, *base_, adapters_, all);
  }

  // The rows of one choice, as the adapter `number` of a runner.
  static std::map<int32_t, int32_t> rows_choosing(int32_t choice, int32_t number) {
    std::map<int32_t, int32_t> rows;
    for (int32_t row = 0; row < std::ssize(kChoices); ++row) {
      if (kChoices[row] == choice) rows[row] = number;
    }
    return rows;
  }

  void expect_merged_logits(const std::string& keys = "", double tolerance = 2e-5) const {
    const std::vector<Values> found = mixed(keys);
    for (int32_t choice = 1; choice <= std::ssize(adapters_); ++choice) {
      const Checkpoint merged =
          base_->with_tensors_of(merged_store(base_->shared_store(), adapters_[choice - 1]));
      const WithBackend cpu("");
      const auto rows = rows_choosing(choice, 0);
      const std::vector<Values> expected = logits("", merged, {}, rows);
      for (const auto& [row, number] : rows)
        EXPECT_LT(relative_error(found[row], expected[row]), tolerance) << "row " << row;
    }
  }

  // Each adapter's last row runs by itself, in a runner that has no other adapter.
  void expect_bits_of_each_alone(const std::string& keys = "") const {
    SCOPED_TRACE(keys);
    const std::vector<Values> found = mixed(keys);
    for (int32_t choice = 0; choice <= std::ssize(adapters_); ++choice) {
      const int32_t count = std::min(choice, 1);
      const int32_t row = rows_choosing(choice, 0).rbegin()->first;
      const auto own = std::span(adapters_).subspan(choice - count, count);
      EXPECT_EQ(found[row], logits(keys, *base_, own, {{row, count}})[row]) << "row " << row;
    }
  }

  TempDir dir_;
  std::string keys_;
  std::optional<Checkpoint> base_;
  std::vector<Adapter> adapters_;
};

class MixedBatchOfFamily : public MixedBatch, public ::testing::WithParamInterface<std::string> {};

ON_XLA_UNSAMPLED();
TEST_P(MixedBatchOfFamily, GivesEachRowTheLogitsOfItsMergedAdapter) {
  make_base(GetParam());
  expect_merged_logits();
  EXPECT_GT(relative_error(mixed()[3], logits("", *base_, {}, {{3, 0}})[3]), 1e-3);
}

TEST_P(MixedBatchOfFamily, GivesEachRowTheBitsThatItGetsAlone) {
  make_base(GetParam());
  expect_bits_of_each_alone();
}

INSTANTIATE_TEST_SUITE_P(Of, MixedBatchOfFamily,
                         ::testing::Values("gemma3", "gpt3", "deepseek2", "qwen3_next"));

TEST_F(MixedBatch, ANarrowBaseKeepsEachRowsBits) {
  make_base("mistral");
  for (const char* format : {"weight_dtype=bfloat16", "quantization=int8", "quantization=int4"})
    expect_bits_of_each_alone(std::string(" dtype=bfloat16 ") + format);
  // The base and the factors are each rounded to eight bits.
  expect_merged_logits(" weight_dtype=bfloat16", 0.03);
}

ON_XLA_UNSAMPLED();
TEST_F(MixedBatch, RunsOnMeshes) {
  make_base("mistral");
  for (const char* mesh : {"fsdp=2 autoregressive=2", "data=2"})
    expect_merged_logits(on_mesh(mesh, 4));
  make_base("deepseek2");
  expect_merged_logits(on_mesh("tensor=2 expert=2", 4));
}

TEST_F(MixedBatch, KeepsEachRowsBitsOnAMesh) {
  make_base("mistral");
  expect_bits_of_each_alone(on_mesh("fsdp=2 tensor=2", 4));
}

TEST_F(MixedBatch, ALayersAdaptersAreOneKernel) {
  make_base("mistral");
  const Config config = config_of(keys_);
  const std::unique_ptr<Backend> backend = test_backend(config);
  const WeightLayout layout =
      decoding_layout(decoding_layout_options(config, backend->target()), backend->target());
  const Program step =
      decoding_program(layout.model, layout.placement.sharding(), layout, {4, 16, 4},
                       {.rows = 4, .length = 1, .pages = 1, .logit_rows = 4, .has_adapters = true},
                       declare_adapter_tables(adapters_, layout));
  const std::unique_ptr<Executable> executable = backend->compile(step);
  Strings scratch;
  for (const SizedItem& item : executable->workspace().items) scratch.push_back(item.description);
  EXPECT_THAT(scratch, ::testing::Contains("the adapters' narrow activations"));
  EXPECT_THAT(scratch, ::testing::Not(::testing::Contains("tiles of tokens")));
}

ON_XLA();
TEST_F(MixedBatch, RunsWithEachInstructionSet) {
  make_base("mistral");
  for (const int64_t target : cpu::each_simd_target()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    expect_merged_logits();
    if (!is_on_cpu_backend()) break;
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace weft::testing
