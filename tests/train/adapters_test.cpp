#include "weft/nn/adapters.h"

#include "support/learning.h"
#include "support/meshes.h"
#include "train/tuning_run.h"
#include "weft/checkpoint/adapter.h"
#include "weft/io/file.h"
#include "weft/job/job_config.h"
#include "weft/job/options/tokenizer.h"
#include "weft/nn/layers.h"

namespace weft::testing {
namespace {

// From adapters that PEFT wrote for a tied Gemma 2; tests/peers/tuning.py has their fields.
class PeftVariants : public FineTuning {
 protected:
  static std::string base() { return fixture("adapters/base"); }
  static std::string restoring(const std::string& variant) {
    return " lora.lora_restore_path=" + fixture("adapters/" + variant) + ' ';
  }
  static Json theirs(const std::string& variant) {
    return read_json(fixture("adapters/expected.json"))[variant];
  }

  Outcome adapt(const std::string& name, const std::string& keys) const {
    return tune(name, "sft", "load_parameters_path=" + base() + ' ' + keys);
  }

  // Returns the folder.
  std::string exported(const std::string& run, const std::string& form = "peft") const {
    std::string folder = dir_.path(run + '-' + form);
    succeed(fmt::format("convert {} {} --to {}", dir_.path(run), folder, form));
    return folder;
  }

  // A copy of a variant, with these fields.
  std::string edited(const std::string& variant, const Json& fields,
                     const std::string& name = "edited") const {
    copy_tree(fixture("adapters/" + variant), dir_.path(name));
    Json settings = read_json(dir_.path(name + "/adapter_config.json"));
    settings.update(fields);
    dir_.write(name + "/adapter_config.json", dump_json(settings));
    return dir_.path(name);
  }
};

class EachPeftVariant : public PeftVariants,
                        public ::testing::WithParamInterface<std::pair<std::string, std::string>> {
};

TEST_P(EachPeftVariant, LoadsTrainsOnResumesAndExportsAsPeftDoes) {
  const auto& [variant, layout] = GetParam();
  const Json expected = theirs(variant);
  EXPECT_NEAR(loss_of(base(), restoring(variant)), expected["before"].get<double>(), 1e-4);
  adapt("run", restoring(variant) + "steps=5" + on_mesh(layout, 2));
  EXPECT_THAT(adapt("run", restoring(variant)).err, HasSubstr("resuming at step 5"));
  expect_steps("run", expected);
  for (const std::string& form : {dir_.path("run"), exported("run")})
    EXPECT_NEAR(loss_of(form), expected["after"].get<double>(), 2e-4) << form;
}

INSTANTIATE_TEST_SUITE_P(Of, EachPeftVariant,
                         ::testing::ValuesIn(std::vector<std::pair<std::string, std::string>>{
                             {"some-layers", "pipeline=2"},
                             {"dora", "fsdp=2 tensor=2"},
                             {"head", "tensor=2 num_vocab_tiling=2"},
                             {"saved", "fsdp=2 scan_layers=false"},
                             {"tied", "data=2"},
                             {"resized", "tensor=2"}}));

TEST_F(PeftVariants, KeysAskForEachInANewRunThatStartsAsItsBase) {
  adapt("run",
        "steps=1 learning_rate=0 lora.use_dora=true lora.lora_rank=2 lora.lora_dropout=0.25 "
        "lora.lora_module_path=layers_1/.*(query|key)|lm_head "
        "lora.exclude_modules=[3.self_attn] lora.modules_to_save=[embed_tokens,decoder_norm] "
        "lora.rank_pattern={\"key\":3}");
  const std::string folder = exported("run");
  const Json settings = read_json(folder + "/adapter_config.json");
  const std::string attention = "model.layers.2.self_attn.";
  EXPECT_EQ(settings["target_modules"],
            Json({attention + "k_proj", attention + "q_proj", "lm_head"}));
  EXPECT_EQ(settings["modules_to_save"], Json({"model.embed_tokens", "model.norm"}));
  EXPECT_EQ(settings["rank_pattern"], Json({{attention + "k_proj", 3}}));
  EXPECT_EQ(settings["use_dora"], true);
  EXPECT_EQ(settings["lora_dropout"], 0.25);
  EXPECT_NEAR(loss_of(folder), loss_of(base()), 1e-5);
}

TEST_F(PeftVariants, APatternThatMatchesEverythingLeavesTheTablesOut) {
  const Trainee trainee(tiny("lora.lora_module_path=.*"));
  for (const TensorSlot& slot : trainee.learner.parameter_slots())
    EXPECT_FALSE(is_adapter_name(slot.name) && is_table_name(adapted_name(slot.name)));
}

TEST_F(PeftVariants, ACheckpointLeavesOutTheCopyOfTheBasesHead) {
  adapt("run", restoring("head") + "steps=1");
  const Checkpoint saved(dir_.path("run"));
  EXPECT_THAT(Adapter::of(saved).replacements, ::testing::IsEmpty());
}

TEST_F(PeftVariants, TheFrozenWeightsMayBeEightBit) {
  const std::string narrow = "lora.lora_weight_qtype=int8" + on_mesh("fsdp=2", 2);
  adapt("dora", restoring("dora") + narrow);
  const Json expected = theirs("dora-int8")["loss"];
  for (size_t step = 0; step < expected.size(); ++step)
    EXPECT_NEAR(series("dora", "learning/loss").at(step) / expected[step].get<double>(), 1, 1e-4);
  // Matrices that are trained stay as floats.
  adapt("saved", restoring("saved") + narrow + " steps=1");
  EXPECT_NEAR(series("saved", "learning/loss").at(0) / theirs("saved")["loss"][0].get<double>(), 1,
              5e-3);
  for (const std::string dora : {"false", "true"})
    adapt(dora, "steps=1 lora.lora_weight_qtype=int8 lora.use_dora=" + dora);
  EXPECT_NEAR(series("true", "learning/loss")[0], series("false", "learning/loss")[0], 1e-5);
}

TEST_F(PeftVariants, OneOnTopOfAnotherIsExportedForTheFirstBase) {
  for (const std::string variant : {"some-layers", "dora", "saved"}) {
    const std::string first = edited(variant, {{"base_model_name_or_path", base()}}, variant);
    const std::string name = "on-" + variant;
    tune(name, "dpo", "steps=3 lora.lora_rank=3 load_parameters_path=" + first);
    const std::string folder = exported(name);
    const double loss = loss_of(dir_.path(name), "use_dpo=false");
    EXPECT_GT(std::abs(loss - theirs(variant)["before"].get<double>()), 1e-3);
    remove_tree(first);
    EXPECT_EQ(read_json(folder + "/adapter_config.json")["base_model_name_or_path"], base());
    EXPECT_NEAR(loss_of(folder), loss, 1e-5) << variant;
  }
}

TEST_F(PeftVariants, DropoutComesWithTheAdapterAndDoesNotDependOnTheMesh) {
  const std::string keys =
      "steps=3 lora.lora_restore_path=" + edited("dora", {{"lora_dropout", 0.3}});
  adapt("alone", keys);
  EXPECT_GT(std::abs(series("alone", "learning/loss")[0] - theirs("dora")["loss"][0].get<double>()),
            1e-3);
  adapt("mesh", keys + on_mesh("fsdp=2 tensor=2 context=2 scan_layers=false", 2));
  adapt("pipeline", keys + on_mesh("pipeline=2 remat_policy=full", 2));
  expect_close_runs("mesh", "alone");
  expect_close_runs("pipeline", "alone");
  adapt("rare", restoring("dora") + "lora.lora_dropout=1e-12");
  expect_steps("rare", theirs("dora"));
}

TEST(AdapterDropout, ReachesAllThatDoraChangesAndEachElementByItself) {
  constexpr int64_t kTokens = 500;
  constexpr int64_t kWidth = 4;
  Bench bench;
  const Tensor x = bench.uniform({kLength(kTokens), kEmbed(kWidth)}, 1, 2);
  const Tensor weight = bench.floats({kEmbed(kWidth), kMlp(1)}, {1, 0, 2, -1});
  const Axis rank = {"lora_rank"};
  Variables variables = {
      .given = {{"params/w.kernel", weight},
                {"params/w.kernel_lora_a", bench.floats({kEmbed(kWidth), rank(1)}, {0, 1, 0, 0.5})},
                {"params/w.kernel_lora_b", bench.floats({rank(1), kMlp(1)}, {1})},
                {"params/w.kernel_lora_m", bench.floats({kMlp(1)}, {6})}}};
  const auto adapters = std::make_shared<const Adapters>(
      Adapters{{{"w.kernel", {1, 2}}}, {{"w.kernel", 1}}, {}, true});
  const Scope scope = Scope(variables, {0, random_key(1), 0.25}, {}, adapters) / "w";
  const std::vector<Values> found =
      bench.run_all({scope.adapter_dropout(x), dense(scope, x, {{kEmbed(kWidth), ""}},
                                                     {{kMlp(1), ""}}, Initializer::zeros())});
  // The adapted weights are (1, 2, 2, 0), whose length of 3 the magnitude doubles.
  const Values own = {1, 0, 2, -1};
  const Values change = {1, 4, 2, 1};
  Values expected(kTokens);
  for (int64_t i = 0; i < kTokens * kWidth; ++i) {
    const float input = bench.contents(x)[i];
    const float kept = found[0][i] == 0 ? 0 : input / 0.75F;
    expected[i / kWidth] += input * own[i % kWidth] + kept * change[i % kWidth];
  }
  EXPECT_LT(relative_error(found[1], expected), 1e-6);
  for (int64_t feature = 0; feature < kWidth; ++feature) {
    double dropped = 0;
    for (int64_t token = 0; token < kTokens; ++token)
      dropped += found[0][token * kWidth + feature] == 0 ? 1 : 0;
    EXPECT_NEAR(dropped / kTokens, 0.25, 0.07);
  }
}

TEST_F(PeftVariants, AnAdapterBesideAConfigDecides) {
  const double expected = theirs("head")["before"];
  const std::string folder = edited("head", {{"base_model_name_or_path", base()}});
  copy_file(base() + "/config.json", folder + "/config.json");
  EXPECT_NEAR(loss_of(folder), expected, 1e-4);
  // With weights too, it is its own base.
  const std::string whole = edited("head", {{"base_model_name_or_path", "./gone"}}, "whole");
  copy_tree(base(), whole);
  EXPECT_NEAR(loss_of(whole), expected, 1e-4);
  adapt("run", fmt::format("load_parameters_path={0} lora.lora_restore_path={0}", whole));
  expect_steps("run", theirs("head"));
  EXPECT_NEAR(loss_of(dir_.path("run")), theirs("head")["after"].get<double>(), 2e-4);
}

TEST_F(PeftVariants, AnAdaptersTokenizerTemplateAndStopTokensWin) {
  const std::string peft = edited("head", {{"base_model_name_or_path", base()}});
  for (const char* name : {"/tokenizer.json", "/tokenizer_config.json"})
    copy_file(base() + name, peft + name);
  dir_.write("edited/generation_config.json", R"({"eos_token_id": 77})");
  dir_.write("edited/chat_template.jinja",
             "{% for m in messages %}[{{ m.role }}]{{ m.content }}<|eot|>{% endfor %}"
             "{% if add_generation_prompt %}[assistant]{% endif %}");
  adapt("run", "steps=1 lora.lora_restore_path=" + peft);
  for (const std::string& adapter : {peft, dir_.path("run"), exported("run")}) {
    for (const std::string& keys :
         {"load_parameters_path=" + adapter,
          fmt::format("load_parameters_path={} lora.lora_restore_path={}", base(), adapter)}) {
      EXPECT_THAT(succeed(fmt::format("data inspect use_sft=true grain_train_files={} {}",
                                      fixture("tuning/sft.jsonl"), keys))
                      .out,
                  HasSubstr("[assistant]"))
          << keys;
      EXPECT_TRUE(load_tokenizer(tokenizer_options(load_job_config({words(keys)}, Job::kDecode)))
                      .ends_generation(77))
          << keys;
    }
  }
}

TEST_F(PeftVariants, ItsConfigurationSaysWhichOfItsTensorsCount) {
  const ModelOptions model = model_of(Checkpoint(base()).config(), base());
  const Adapter adapter =
      Adapter::open(edited("some-layers", {{"target_modules", R"((?!.*mlp).*\.[13]\..*v_proj)"}}),
                    model, nullptr);
  Strings weights;
  for (const auto& item : adapter.sizes) weights.push_back(item.first);
  EXPECT_THAT(weights, ElementsAre("decoder.layers_0.self_attention_global.value.kernel",
                                   "decoder.layers_1.self_attention_global.value.kernel"));
}

TEST_F(PeftVariants, WhatCannotBeHonouredIsRefusedByName) {
  const ModelOptions model = model_of(Checkpoint(base()).config(), base());
  const Json refused = {{"use_dora", true},
                        {"init_lora_weights", "pissa_niter_4"},
                        {"lora_bias", true},
                        {"trainable_token_indices", {3}},
                        {"alora_invocation_tokens", {3}},
                        {"layer_replication", {{0, 2}}},
                        {"target_parameters", {"experts"}},
                        {"velora_config", {{"num_groups", 2}}},
                        {"a_later_variant", true},
                        {"rank_pattern", {{"q_proj", -1}}},
                        {"target_modules", "("}};
  for (const auto& item : refused.items()) {
    const std::string folder = edited("head", {{item.key(), item.value()}}, item.key());
    EXPECT_THAT(replace_all(error_of([&] { Adapter::open(folder, model, nullptr); }), folder, ""),
                HasSubstr(item.key()));
  }
  for (const auto& [keys, cause] : std::vector<std::pair<std::string, std::string>>{
           {"lora.modules_to_save=[score]", "no module 'score'"},
           {"lora.rank_pattern={\"q_proj\":2}", "matches no layer"},
           {"lora.use_dora=true lora.ensure_weight_tying=true lora.lora_module_path=lm_head",
            "cannot stay tied"},
           {restoring("head") + "lora.use_dora=true", "remove the key"},
           {restoring("dora") + "lora.lora_module_path=layers_0/|lm_head|embed_tokens",
            "has no place"}}) {
    const Outcome outcome =
        run_weft(command("run", "sft", "load_parameters_path=" + base() + ' ' + keys));
    EXPECT_EQ(outcome.status, 1) << keys;
    EXPECT_THAT(outcome.err, HasSubstr(cause));
  }
}

TEST_F(PeftVariants, Version4StillResumes) {
  copy_tree(source_path("tests/fixtures/checkpoint-v4"), dir_.path("run"));
  EXPECT_THAT(adapt("run", restoring("dora")).err, HasSubstr("resuming at step 4"));
  EXPECT_NEAR(series("run", "learning/loss").back(), theirs("dora")["loss"][9].get<double>(), 1e-4);
}

}  // namespace
}  // namespace weft::testing
