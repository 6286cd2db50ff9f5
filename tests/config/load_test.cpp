#include "support/configs.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/process.h"
#include "weft/config/builtin.h"
#include "weft/config/describe.h"
#include "weft/config/support.h"
#include "weft/config/values.h"
#include "weft/io/yaml.h"

namespace weft::testing {
namespace {

class Load : public ::testing::Test {
 protected:
  Config from_file(const std::string& text, const std::string& more = "") const {
    return config_of(dir_.write("run.yml", text) + ' ' + more);
  }
  std::string file_error(const std::string& text, const std::string& more = "") const {
    return error_of([&] { from_file(text, more); });
  }
  static std::string error(const std::string& arguments, const std::string& environment = "") {
    return error_of([&] { config_of(arguments, environment); });
  }

  TempDir dir_;
};

TEST_F(Load, ValuesReadAlikeInYamlAndAsArguments) {
  for (const Config& config :
       {config_of("learning_rate=1e-5 profiler= packing=false mlp_activations=[silu,linear]"),
        from_file(
            "learning_rate: 1e-5\nprofiler:\npacking: false\nmlp_activations: [silu,linear]\n")}) {
    EXPECT_EQ(config.real("learning_rate"), 1e-5);
    EXPECT_EQ(config.text("profiler"), "");
    EXPECT_FALSE(config.flag("packing"));
    EXPECT_THAT(config.strings("mlp_activations"), ElementsAre("silu", "linear"));
  }
}

TEST_F(Load, TakesValuesAsPeopleTypeThem) {
  const Config config = config_of(
      "learning_rate=3.e-5 steps=10_000 packing=False per_device_batch_size=3 "
      "checkpoint_period=1e3 "
      "mlp_activations=['gelu','linear'] max_num_checkpoints_to_keep=None "
      "load_parameters_path=null "
      "remat_policy=None OPT_TYPE=SGD run_name=007 prompt=None train_data_columns=body");
  EXPECT_EQ(config.real("learning_rate"), 3e-5);
  EXPECT_EQ(config.integer("steps"), 10000);
  EXPECT_EQ(config.integer("checkpoint_period"), 1000);
  EXPECT_EQ(config.integer("global_batch_size_to_train_on"), 3);
  EXPECT_THAT(config.strings("mlp_activations"), ElementsAre("gelu", "linear"));
  EXPECT_TRUE(config.is_null("max_num_checkpoints_to_keep"));
  EXPECT_EQ(config.text("load_parameters_path"), "");
  EXPECT_EQ(config.text("remat_policy"), "none");
  EXPECT_EQ(config.text("opt_type"), "sgd");
  EXPECT_EQ(config.text("run_name"), "007");
  EXPECT_EQ(config.text("prompt"), "None");
  EXPECT_THAT(config.strings("train_data_columns"), ElementsAre("body"));
}

TEST_F(Load, AFileFromWindowsReadsLikeACleanOne) {
  EXPECT_EQ(from_file("\xEF\xBB\xBF# run\r\n\r\nSteps: 7 \r\npacking: TRUE\r\n").integer("steps"),
            7);
}

TEST_F(Load, WhatPastingLeavesIsNamed) {
  const auto problem = [](const char* text) {
    return error_of([&] { parse_yaml_mapping(text, "f"); });
  };
  EXPECT_THAT(problem("```yaml\nsteps: 1\n```\n"), mentions("f:1", "Markdown"));
  EXPECT_THAT(problem("# A run\n\nsteps:\u00A01\nlog_period: 2\n"), mentions("no-break"));
  EXPECT_THAT(problem("lora:\n\tlora_rank: 1\n"), mentions("tabs"));
  EXPECT_THAT(error_of([] { parse_json("```json"); }), mentions("Markdown"));
  EXPECT_THAT(error_of([] { parse_json("{} // Empty"); }), mentions("no comments"));
}

TEST_F(Load, EachLayerOverridesThoseBefore) {
  dir_.write(
      "parents/one.yml",
      "base_config: base.yml\nsteps: 1\nadam_b1: 0.1\nadam_b2: 0.1\nadam_eps: 0.1\nhead_dim: 2\n");
  const std::string file =
      dir_.write("run.yml", "base_config: parents/one.yml\nadam_b1: 0.2\nmodel_name: llama2-7b\n");
  const Config config = config_of(file + " adam_eps=0.4", "M_ADAM_B2=0.3");
  EXPECT_THAT(explain_key(config, "steps"), mentions("steps = 1", "one.yml:2", "Steps to train"));
  EXPECT_THAT(explain_key(config, "adam_b1"), mentions("= 0.2", "run.yml:2"));
  EXPECT_THAT(explain_key(config, "adam_b2"), mentions("= 0.3", "M_ADAM_B2"));
  EXPECT_THAT(explain_key(config, "adam_eps"), mentions("= 0.4", "argument"));
  EXPECT_THAT(explain_key(config, "head_dim"), mentions("= 128", "preset llama2-7b"));
  EXPECT_THAT(config.warnings(), ElementsAre(mentions("one.yml:6", "head_dim")));
}

TEST_F(Load, APresetsKeyNeedsLeaveToChange) {
  EXPECT_THAT(error("model_name=gemma-7b base_emb_dim=1024"),
              mentions("base_emb_dim", "override_model_config=true"));
  EXPECT_EQ(config_of("model_name=gemma-7b base_emb_dim=1024 override_model_config=true")
                .integer("emb_dim"),
            1024);
}

TEST_F(Load, APresetsRulesMergeIntoTheOthers) {
  const Config config = from_file(
      "model_name: llama2-7b\nlogical_axis_rules: [[norm, tensor], [mlp, [fsdp, tensor]], [norm, "
      "data]]");
  EXPECT_EQ(config.display("logical_axis_rules"), R"([["mlp",["fsdp","tensor"]],["norm","fsdp"]])");
}

TEST_F(Load, AParentMayLieHigherInAConfigsFolder) {
  dir_.write("configs/common/short.yml", "steps: 3");
  EXPECT_EQ(config_of(dir_.write("configs/tpu/run.yml", "base_config: common/short.yml"))
                .integer("steps"),
            3);
}

TEST_F(Load, OnlyMaxTextsOwnPathsMayBeAbsent) {
  for (const std::string path : {"src/maxtext/configs/base.yml", "MaxText/configs/base.yml",
                                 "/deps/maxtext/configs/base.yml"})
    EXPECT_EQ(error(path), "no error") << path;
  for (const std::string path : {"/no/such/folder/base.yml", "base.yml", "my/configs/base.yml",
                                 "notmaxtext/configs/base.yml", "/no/such/sft.yml"})
    EXPECT_THAT(error(path), HasSubstr(path));
  EXPECT_THAT(file_error("base_config: ../gone/base.yml"), HasSubstr("gone/base.yml"));
  EXPECT_TRUE(config_of("src/maxtext/configs/post_train/sft.yml").flag("use_sft"));
  EXPECT_TRUE(config_of("MaxText/configs/dpo.yml").flag("use_dpo"));
  EXPECT_TRUE(from_file("base_config: post_train/sft.yml").flag("use_sft"));
  EXPECT_FALSE(
      config_of(dir_.write("maxtext/configs/post_train/sft.yml", "steps: 3")).flag("use_sft"));
  EXPECT_THAT(run_weft("config src/maxtext/configs/base.yml").err,
              HasSubstr("means the built-in defaults"));
}

TEST_F(Load, APresetBesideTheFileWins) {
  dir_.write("models/mine.yml", "base_emb_dim: 96\n");
  EXPECT_EQ(from_file("model_name: mine").integer("emb_dim"), 96);
}

TEST_F(Load, Llama31PresetsBringTheirRope) {
  EXPECT_EQ(config_of("model_name=llama3.1-8b-Instruct").text("rope_type"), "llama3.1");
  EXPECT_EQ(config_of("model_name=llama3-8b").text("rope_type"), "default");
}

TEST_F(Load, InterpolatesFinalValues) {
  const Config config = from_file(
      "run_name: r${steps}-${opt_type}\neval_interval: ${steps}\nprompt: \\${x}", "steps=7");
  EXPECT_EQ(config.text("run_name"), "r7-adamw");
  EXPECT_EQ(config.integer("eval_interval"), 7);
  EXPECT_EQ(config.text("prompt"), "${x}");
  EXPECT_THAT(error("run_name=${prompt} prompt=${run_name}"), HasSubstr("cycle"));
}

TEST_F(Load, ReportsEveryErrorWithItsPlace) {
  EXPECT_THAT(
      file_error("steps: many\nlerning_rate: 1\nglobal_parameter_scale: 3\nemb_dim: 8\nsteps: 2",
                 "opt_type=adamww dropout_rate=2"),
      mentions("run.yml:1: steps must be a whole number", "run.yml:2",
               "did you mean learning_rate?", "run.yml:3", "power of two",
               "run.yml:4: emb_dim is derived", "run.yml:5: steps is already set",
               "the argument opt_type", "did you mean adamw?", "dropout_rate must be from 0"));
}

TEST_F(Load, RefusesNumbersThatMeanNothing) {
  for (const std::string bad :
       {"learning_rate=nan", "learning_rate=inf", "steps=1.5", "steps=1e30", "head_dim=0",
        "per_device_batch_size=0.5", "packing=maybe", "steps=", "mlp_activations=[]"}) {
    EXPECT_THAT(error(bad), HasSubstr(bad.substr(0, bad.find('=')))) << bad;
  }
}

TEST_F(Load, NamesACycleOfFiles) {
  dir_.write("other.yml", "base_config: run.yml");
  EXPECT_THAT(file_error("base_config: other.yml"),
              mentions("cycle", "run.yml -> ", "other.yml -> "));
}

TEST_F(Load, RefusesYamlThatWouldNotEnd) {
  std::string bomb = "a0: &a0 [x, x, x, x]\n";
  for (int i = 1; i < 30; ++i) bomb += fmt::format("a{0}: &a{0} [*a{1}, *a{1}, *a{1}]\n", i, i - 1);
  EXPECT_THAT(file_error(bomb), HasSubstr("aliases"));
  EXPECT_THAT(file_error("mesh_axes: &a [*a]"), HasSubstr("nest"));
  EXPECT_THAT(file_error("mesh_axes: " + std::string(50000, '[')), HasSubstr("run.yml:1"));
  EXPECT_THAT(file_error(",\nsteps: 1"), HasSubstr("run.yml:1"));
  EXPECT_THAT(file_error("steps: 1\n---\nsteps: 2"), HasSubstr("run.yml:3"));
}

TEST_F(Load, InfersTheSourceFromItsPath) {
  EXPECT_EQ(config_of("dataset_path=gs://bucket").text("dataset_type"), "tfds");
  EXPECT_EQ(config_of("grain_train_files=*.txt").text("dataset_type"), "grain");
  EXPECT_THAT(from_file("dataset_type: synthetic", "dataset_path=/data/c4").warnings(),
              ElementsAre(HasSubstr("/data/c4 is not read")));
  EXPECT_EQ(config_of("tokenizer_path=x.tiktoken").text("tokenizer_type"), "tiktoken");
}

TEST_F(Load, NoKeyIsSilentlyIgnored) {
  const Config config = config_of(
      "use_indexer=true enable_jax_profiler=true attention_type=compressed dtype=float16 "
      "sa_block_q_dq=128");
  const std::string refusal = error_of([&] { refuse_unsupported(config, Job::kTrain); });
  EXPECT_THAT(refusal, mentions("use_indexer=true", "enable_jax_profiler=true",
                                "attention_type=compressed", "dtype=float16"));
  EXPECT_THAT(refusal, Not(HasSubstr("sa_block_q")));
}

TEST_F(Load, ACopyOfEveryDefaultRuns) {
  std::string text = "hardware: tpu\nrl:\n  grpo_beta: 0.08\n";
  for (const Key& key : all_keys()) {
    if (key.kind == KeyKind::kDerived || key.name == "hardware" || key.name == "rl.grpo_beta")
      continue;
    const Json others = parse_json(key.other_defaults_json);
    text += key.name + ": " + (others.empty() ? key.default_json : dump_json(others[0])) + '\n';
  }
  const Config config = from_file(text, "dataset_type=grain");
  EXPECT_EQ(config.text("hardware"), "auto");
  EXPECT_EQ(file_error(text, "cpu_device_count=2 ici_context_usp_ulysses_parallelism=2"),
            "no error");
  EXPECT_EQ(error_of([&] { refuse_unsupported(config, Job::kTrain); }), "no error");
}

TEST_F(Load, EveryPresetResolves) {
  for (const std::string& name : builtin_presets())
    EXPECT_EQ(error("model_name=" + name), "no error") << name;
}

TEST_F(Load, ASecretStaysHidden) {
  const Config config = config_of("hf_access_token=hunter2");
  EXPECT_THAT(dump_json(config.to_json()) + explain_key(config, "hf_access_token"),
              Not(HasSubstr("hunter2")));
  EXPECT_THAT(error("hf_acess_token=hunter2"), Not(HasSubstr("hunter2")));
  EXPECT_THAT(error("hf_access_token=hunter2 run_name=${hf_access_token}"), HasSubstr("secret"));
}

TEST_F(Load, TheReferencePageIsCurrent) {
  // In a process of its own, since other tests add families to this one.
  EXPECT_EQ(contents_of(source_path("docs/keys.md")), run_weft("config --keys").out)
      << "run: build/weft config --keys > docs/keys.md";
}

}  // namespace
}  // namespace weft::testing
