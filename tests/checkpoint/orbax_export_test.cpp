// tests/peers/test_orbax_export.py has Orbax and MaxText read these exports.
#include "support/families.h"
#include "support/stores.h"
#include "support/text_run.h"
#include "weft/checkpoint/reader.h"
#include "weft/config/key_table.h"
#include "weft/job/convert.h"
#include "weft/job/job_config.h"
#include "weft/job/maxtext_model.h"

namespace weft::testing {
namespace {

using ::testing::Contains;
using ::testing::IsSupersetOf;

std::map<std::string, std::vector<float>> parameters_in(const std::string& path) {
  const Checkpoint checkpoint(path);
  std::map<std::string, std::vector<float>> values;
  for (const NamedShape& tensor : checkpoint.store().tensors) {
    if (!tensor.is_optimizer_state()) values[tensor.name] = read_whole(checkpoint.store(), tensor);
  }
  return values;
}

struct ScanCase {
  std::string family;
  std::string keys;
  std::map<std::string, std::vector<int64_t>> arrays;  // Some of those that MaxText has.
};

std::ostream& operator<<(std::ostream& out, const ScanCase& one) { return out << one.family; }

class OrbaxExport : public TextRun {};
class OrbaxScans : public OrbaxExport, public ::testing::WithParamInterface<ScanCase> {};

TEST_P(OrbaxScans, AnExportHasMaxTextsArraysAndReadsBack) {
  train("run", family_keys(GetParam().family) + GetParam().keys +
                   " steps=1 learning_rate=0.1 warmup_steps_fraction=0");
  const std::string out = dir_.path("out");
  // The embedding's 300 rows make chunks of 43, so the last is padded.
  convert_checkpoint(load_job_config({{"load_parameters_path=" + dir_.path("run")}}, Job::kConvert),
                     {.destination = out, .format = ModelFormat::kOrbax, .block_bytes = 6200});
  EXPECT_TRUE(is_file(out + "/0/items/params.params.token_embedder.embedding/6.0"));
  EXPECT_TRUE(parameters_in(out + "/0/items") == parameters_in(dir_.path("run")));
  for (const auto& [name, shape] : GetParam().arrays)
    EXPECT_EQ(read_json(fmt::format("{}/0/items/{}/.zarray", out, name))["shape"], Json(shape));
}

INSTANTIATE_TEST_SUITE_P(
    Families, OrbaxScans,
    ::testing::Values(
        ScanCase{"mixtral",
                 "num_experts=3",
                 {{"params.params.decoder.layers.MoeBlock_0.wo", {3, 2, 48, 32}}}},
        ScanCase{"gemma3",
                 "global_attention_interval=0 query_scale_dim=0 normalization_layer_epsilon=1e-6",
                 {{"params.params.decoder.layers.layers_5.mlp.wo.kernel", {48, 1, 32}},
                  {"params.params.decoder.layers_remainder.layers_1.mlp.wo.kernel", {48, 32}}}},
        ScanCase{"qwen3_next",
                 "shared_intermediate_size=48 inhomogeneous_layer_cycle_interval=3",
                 {{"params.params.decoder.layers.local_layers.input_layernorm.scale", {32, 1, 2}},
                  {"params.params.decoder.layers.global_layer.input_layernorm.scale", {32, 1}},
                  {"params.params.decoder.layers_remainder.local_layers.input_layernorm.scale",
                   {32, 2}}}},
        ScanCase{"deepseek3",
                 "use_deepseek_routing=true latent_norm_epsilon=0 mtp_num_layers=0",
                 {{"params.params.decoder.dense_layers.mlp.wo.kernel", {48, 1, 32}},
                  {"nnx_aux.model.decoder.moe_layers.DeepSeekMoeBlock_0.MoeBlock_0.gate.bias",
                   {2, 8}}}}));

TEST_F(OrbaxExport, AnUnscannedOneEndsWithArgumentsThatGiveTheSameModel) {
  train("run", "steps=2 decoder_block=qwen3 use_qk_norm=true");
  const std::string out = dir_.path("out");
  // What a killed conversion left.
  make_directories(out + "/0/items/stale");
  dir_.write("out/.weft-unfinished", "");
  const Outcome made =
      run_weft(fmt::format("convert {} {} --to orbax scan_layers=false", dir_.path("run"), out));
  ASSERT_EQ(made.status, 0) << made.err;
  EXPECT_FALSE(path_exists(out + "/0/items/stale"));
  EXPECT_TRUE(path_exists(out + "/0/items/params.params.decoder.layers_1.mlp.wo.kernel"));
  const std::string arguments = contents_of(out + "/maxtext_arguments.txt");
  EXPECT_TRUE(made.out.ends_with(arguments)) << made.out;
  EXPECT_THAT(arguments, mentions("=" + out + "/0/items ", "tokenizer_path=" + out));

  const auto loss_of = [&](std::string_view keys) {
    const Outcome outcome =
        run_weft(fmt::format("eval --json --rows 2 max_target_length=32 grain_eval_files={} {}",
                             dir_.path("train.txt"), keys));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return parse_json(outcome.out)["loss"];
  };
  EXPECT_EQ(loss_of(trim(arguments)), loss_of("load_parameters_path=" + dir_.path("run")));
}

Strings maxtext_arguments_of(const std::string& keys) {
  return maxtext_model(config_of(tiny(keys))).arguments;
}

TEST(MaxTextModels, GetTheNamesAndKeysThatMaxTextBranchesOn) {
  EXPECT_THAT(maxtext_arguments_of(family_keys("gpt3")), Contains("fused_qkv=true"));
  EXPECT_THAT(maxtext_arguments_of(family_keys("mixtral")), Contains("base_moe_mlp_dim=48"));
  EXPECT_THAT(maxtext_arguments_of(family_keys("olmo3") + "global_attention_interval=0"),
              IsSupersetOf({"model_name=olmo3-7b", "override_model_config=true"}));
  EXPECT_THAT(maxtext_arguments_of(family_keys("gpt_oss")),
              IsSupersetOf({"scan_layers=false", "inhomogeneous_layer_cycle_interval=2"}));
}

TEST(MaxTextModels, ThatItWouldComputeDifferentlyAreRefusedByKey) {
  for (const auto& [keys, remedy] : std::map<std::string, std::string>{
           {"rope_type=llama3.1 rope_scale_factor=32", "add rope_scale_factor=8"},
           {family_keys("mistral"), "add attention_type=global"},
           {"decoder_block=gemma", "add normalization_layer_epsilon=1e-06"},
           {family_keys("gemma3"), "add global_attention_interval=0"},
           {family_keys("qwen3_moe"), "add normalize_routed_weights=null"},
           {family_keys("qwen3_next"), "add shared_intermediate_size=null"},
           {family_keys("llama4"), "add num_experts_per_tok=1"},
           {family_keys("deepseek2"), "add n_routing_groups=-1"},
           {family_keys("gpt_oss") + "scan_layers=true", "add scan_layers=false"}})
    EXPECT_THAT(error_of([&given = keys] { maxtext_arguments_of(given); }), HasSubstr(remedy));
}

// A new key of Weft's would otherwise reach MaxText, which refuses it.
TEST(MaxTextModels, KnowEveryModelKeyThatMaxTextLacks) {
  SKIP_WITHOUT_REFERENCE("keys.tsv");
  const std::string theirs = contents_of(reference_path("keys.tsv"));
  for (const Key& key : all_keys()) {
    if (key.role != KeyRole::kModel || key.kind != KeyKind::kSupported) continue;
    EXPECT_TRUE(theirs.find('\n' + key.name + '\t') != std::string::npos ||
                contains(model_keys_of_weft_alone(), key.name))
        << key.name;
  }
}

}  // namespace
}  // namespace weft::testing
