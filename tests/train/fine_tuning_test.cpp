#include "support/families.h"
#include "support/learning.h"
#include "support/meshes.h"
#include "support/tags.h"
#include "train/tuning_run.h"
#include "weft/checkpoint/adapter.h"
#include "weft/io/file.h"

namespace weft::testing {
namespace {

constexpr const char* kLora = " lora.enable_lora=true lora.lora_rank=2 lora.lora_alpha=4 ";

class Objectives : public FineTuning,
                   public ::testing::WithParamInterface<std::pair<std::string, std::string>> {};

ON_XLA("scan_layers=false");
TEST_P(Objectives, TakeTheStepsOfTrl) {
  const auto& [kind, layout] = GetParam();
  tune("run", kind, on_mesh(layout, layout.find("accumulation") == std::string::npos ? 2 : 1));
  expect_steps_of_trl("run", kind);
}

INSTANTIATE_TEST_SUITE_P(Of, Objectives,
                         ::testing::ValuesIn(std::vector<std::pair<std::string, std::string>>{
                             {"sft", ""},
                             {"sft-lora", ""},
                             {"dpo", ""},
                             {"dpo-lora", "fsdp=2 tensor=2"},
                             {"dpo-lora", "scan_layers=false remat_policy=full"},
                             {"dpo", "gradient_accumulation_steps=2 num_vocab_tiling=2"},
                             {"dpo", "data=2 context=2 shard_optimizer_over_data=true"},
                             {"dpo", "tensor=2 sequence=2"},
                             {"dpo-lora", "pipeline=2"},
                             {"sft-lora", "pipeline=2 tensor=2"},
                             {"sft-lora", "fsdp=2 tensor_transpose=2"},
                             {"sft-lora", "tensor_sequence=2 gradient_accumulation_steps=2"}}));

TEST_F(FineTuning, RanksTakeTheSameSteps) {
  succeed(mpirun(2) + command("run", "dpo-lora", "per_device_batch_size=1"));
  expect_steps_of_trl("run", "dpo-lora");
}

TEST_F(FineTuning, AResumedRunKeepsItsReferenceAndItsAdapter) {
  for (const std::string kind : {"dpo", "dpo-lora", "sft-lora"}) {
    tune(kind, kind, "steps=4");
    EXPECT_THAT(tune(kind, kind, on_mesh("fsdp=2", 2)).err, HasSubstr("resuming at step 4"));
    expect_steps_of_trl(kind, kind);
  }
}

TEST_F(FineTuning, AnAdapterIsSavedAloneAndEachOfItsFormsGivesOneLoss) {
  tune("run", "sft-lora");
  const Checkpoint saved(dir_.path("run"));
  for (const NamedShape& tensor : saved.store().tensors)
    EXPECT_TRUE(is_adapter_name(tensor.name)) << tensor.name;

  const double loss = loss_of(dir_.path("run"));
  EXPECT_LT(loss, loss_of(fixture("tuning/base")) - 0.1);
  for (const std::string form : {"peft", "hf", "weft"}) {
    succeed(fmt::format("convert {} {} --to {} {}", dir_.path("run"), dir_.path(form), form,
                        form == "hf" ? "--dtype float32" : ""));
    EXPECT_NEAR(loss_of(dir_.path(form)), loss, 1e-5) << form;
  }
  for (const char* form : {"run", "peft"}) {
    EXPECT_NEAR(loss_of(fixture("tuning/base"), "lora.lora_restore_path=" + dir_.path(form)), loss,
                1e-5);
  }
}

TEST_F(FineTuning, AnAdapterRefusesABaseThatIsGoneOrChanged) {
  const std::string base = dir_.path("base");
  copy_tree(fixture("tuning/base"), base);
  tune("run", "sft-lora", "load_parameters_path=" + base);
  const std::string decode = "decode max_target_length=20 load_parameters_path=" + dir_.path("run");
  remove_tree(base);
  EXPECT_THAT(run_weft(decode).err, mentions(base, "not there", "lora.lora_restore_path"));
  tune("other", "sft");
  succeed(fmt::format("convert {} {} --to hf", dir_.path("other"), base));
  EXPECT_THAT(run_weft(decode).err, HasSubstr("other weights"));
}

TEST_F(FineTuning, EveryFormOfAnAdapterRefusesABaseThatDiffersInOneValue) {
  const std::string base = dir_.path("base");
  copy_tree(fixture("tuning/base"), base);
  tune("run", "sft-lora", "steps=2 load_parameters_path=" + base);
  succeed(fmt::format("convert {0}run {0}peft --to peft", dir_.path()));
  succeed(fmt::format("convert {0}base {0}int8 --quantize int8", dir_.path()));
  const double loss = loss_of(dir_.path("run"));
  const std::string weights = base + "/model.safetensors";
  flip_byte(weights, File::open(weights).size() - 2);

  for (const char* form : {"run", "peft"}) {
    const std::string restore = " lora.lora_restore_path=" + dir_.path(form);
    for (const std::string& job :
         {"decode load_parameters_path=" + dir_.path(form),
          "decode load_parameters_path=" + base + restore,
          fmt::format("convert {} {} --to hf", dir_.path(form), dir_.path("merged")),
          command("more", "sft", "load_parameters_path=" + base + restore)}) {
      const Outcome outcome = run_weft(job);
      EXPECT_EQ(outcome.status, 1) << job;
      EXPECT_THAT(outcome.err, HasSubstr("other weights")) << job;
    }
    EXPECT_NEAR(loss_of(fixture("tuning/base"), restore), loss, 1e-5);
    EXPECT_NEAR(loss_of(dir_.path("int8"), restore), loss, 0.02);
  }
  EXPECT_THAT(tune("run", "sft-lora", "steps=3").err, HasSubstr("resuming at step 2"));
}

TEST_F(FineTuning, ARunIsScoredAsItWasTrained) {
  for (const std::string kind : {"sft", "sft-lora", "dpo", "dpo-lora"}) {
    const std::string data =
        " grain_eval_files=" + fixture("tuning/" + kind.substr(0, 3) + ".jsonl");
    const std::string keys = "steps=3 eval_interval=2 dpo.dpo_beta=0.3" + data;
    tune(kind, kind, keys);
    const double trained = series(kind, "eval/avg_loss").back();
    // By the run's folder alone, and by the very keys of its training.
    for (const std::string& job : {"eval load_parameters_path=" + dir_.path(kind) + data,
                                   "eval" + command(kind, kind, keys).substr(5)})
      EXPECT_NEAR(parse_json(succeed(job + " --json").out)["loss"].get<double>(), trained, 1e-4)
          << job;
  }
  EXPECT_THAT(run_weft("eval use_dpo=true load_parameters_path=" + fixture("tuning/base") +
                       " grain_eval_files=" + fixture("tuning/dpo.jsonl"))
                  .err,
              HasSubstr("holds none"));
}

ON_XLA_UNSAMPLED();
TEST_F(FineTuning, FrozenWeightsMayBeEightBit) {
  tune("wide", "sft-lora");
  tune("narrow", "sft-lora", "lora.lora_weight_qtype=int8");
  tune("mesh", "sft-lora", "lora.lora_weight_qtype=int8" + on_mesh("fsdp=2", 2));
  const std::vector<double> wide = series("wide", "learning/loss");
  EXPECT_NE(series("narrow", "learning/loss")[0], wide[0]);
  tune("integers", "sft-lora",
       "lora.lora_weight_qtype=int8 dtype=bfloat16 matmul_precision=default");
  for (const char* name : {"narrow", "mesh", "integers"}) {
    for (size_t step = 0; step < wide.size(); ++step)
      EXPECT_NEAR(series(name, "learning/loss").at(step) / wide[step], 1, 5e-3) << name;
  }
}

TEST_F(FineTuning, EvaluationOfPairsStartsAtEvenOdds) {
  tune("run", "dpo",
       "learning_rate=0 steps=1 eval_interval=1 grain_eval_files=" + fixture("tuning/dpo.jsonl"));
  EXPECT_NEAR(series("run", "eval/avg_loss").at(0), std::log(2), 1e-5);
}

TEST_F(FineTuning, WhatCannotWorkIsRefusedByName) {
  for (const auto& [keys, cause] : std::vector<std::pair<std::string, std::string>>{
           {kLora + std::string("lora.lora_module_path=nothing"), "matches no dense layer"},
           {kLora + std::string("lora.lora_module_path=("), "lora.lora_module_path"},
           {kLora + std::string("lora.lora_weight_qtype=nf4"), "nf4"},
           {kLora + std::string("trainable_parameters_mask=[decoder_norm]"), "nothing to train"},
           {"trainable_parameters_mask=[nothing]", "matches no parameter"},
           {"lora.lora_rank=3 lora.lora_restore_path=" + fixture("tuning/adapter"), "lora_rank"},
           {"lora.lora_restore_path=" + fixture("tuning/base"), "holds no adapter"},
           {"use_dpo=true", "choose one"},
           {"use_truncation=false", "split over rows"}}) {
    const Outcome outcome = run_weft(command("run", "sft", keys));
    EXPECT_GT(outcome.status, 0) << keys;
    EXPECT_THAT(outcome.err, HasSubstr(cause));
  }
}

TEST_F(FineTuning, Version3StillResumes) {
  copy_tree(source_path("tests/fixtures/checkpoint-v3"), dir_.path("run"));
  EXPECT_THAT(tune("run", "dpo-lora").err, HasSubstr("resuming at step 4"));
  EXPECT_NEAR(series("run", "learning/loss").back(),
              read_json(fixture("tuning/expected.json"))["dpo-lora"]["loss"][9].get<double>(),
              1e-4);
}

// The weights that two steps change.
Strings changed_by(const std::string& keys) {
  Trainee trainee(tiny("warmup_steps_fraction=0 " + keys));
  std::map<std::string, Values> before;
  for (const TensorSlot& slot : trainee.learner.parameter_slots())
    before[slot.name] = trainee.tensor(slot.name);
  for (int step = 0; step < 2; ++step)
    train_step(trainee.learner, batch_of({{document(16)}, {document(9, 5)}}, 16), step);
  Strings changed;
  for (const auto& [name, values] : before) {
    if (trainee.tensor(name) != values) changed.push_back(name);
  }
  return changed;
}

TEST(Freezing, APatternPicksLayersWhetherOrNotTheyAreScanned) {
  for (const std::string scan : {"scan_layers=true", "scan_layers=false"}) {
    EXPECT_THAT(changed_by(scan + " trainable_parameters_mask=[layers_1/mlp/wo,decoder_norm]"),
                ElementsAre("decoder.decoder_norm.scale", "decoder.layers_1.mlp.wo.kernel"));
    EXPECT_THAT(changed_by(scan + kLora + "lora.lora_module_path=layers_0/self_attention/key"),
                ElementsAre("decoder.layers_0.self_attention.key.kernel_lora_a",
                            "decoder.layers_0.self_attention.key.kernel_lora_b"));
  }
}

TEST(Freezing, AFrozenLayersRouterBiasStaysWhileAnothersMoves) {
  const Strings changed = changed_by(
      family_keys("deepseek3") + "mtp_num_layers=0 trainable_parameters_mask=[moe_layers_1/Deep]");
  EXPECT_THAT(changed, ::testing::Contains(HasSubstr("gate.bias")));
  EXPECT_THAT(changed, ::testing::Each(HasSubstr("moe_layers_1.")));
}

TEST(Freezing, FrozenWeightsHaveNoOptimizerStateAndNoCopyInTheReference) {
  const Trainee trainee(tiny(kLora + std::string("use_dpo=true")));
  ASSERT_FALSE(trainee.learner.optimizer_slots().empty());
  for (const auto& [name, buffer] : trainee.learner.buffers()) {
    if (name.find("decoder") == std::string::npos || is_adapter_name(name)) continue;
    EXPECT_THAT(name, ::testing::StartsWith("params/"));
  }
}

TEST(Freezing, AdaptersOfEveryFamilyLearnAndNothingElseMoves) {
  for (const FamilyCase& family : family_cases()) {
    const Strings changed = changed_by(family.keys + kLora);
    EXPECT_FALSE(changed.empty()) << family;
    EXPECT_THAT(changed, ::testing::Each(HasSubstr("_lora_"))) << family;
  }
}

}  // namespace
}  // namespace weft::testing
