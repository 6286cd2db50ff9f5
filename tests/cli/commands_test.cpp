#include "support/meshes.h"
#include "support/tags.h"
#include "support/text_run.h"
#include "weft/checkpoint/reader.h"

namespace weft::testing {
namespace {

using Commands = TextRun;

SUITE_THREADED(Commands);

TEST_F(Commands, TrainPrintsMaxTextsLineAndMetrics) {
  const Outcome outcome = train("run", "sa_block_q_dq=128 hf_access_token=hunter2 dtype=bfloat16");
  EXPECT_THAT(outcome.out, ::testing::ContainsRegex(
                               "completed step: 9, seconds: [0-9.]+, TFLOP/s/device: [0-9.]+, "
                               "Tokens/s/device: [0-9.]+, total_weights: [0-9]+, loss: [0-9.]+"));
  EXPECT_THAT(outcome.err,
              mentions("no effect on results: sa_block_q_dq", "hf_access_token=<hidden>",
                       "dtype=bfloat16: activations and matmuls"));
  EXPECT_THAT(outcome.out + outcome.err + contents_of(checkpoints("run") + "9/manifest.json"),
              Not(HasSubstr("hunter2")));
  EXPECT_EQ(series("run", "perf/per_device_tokens"), std::vector<double>(10, 64));
  EXPECT_LT(series("run", "learning/loss").back(), series("run", "learning/loss").front());
}

TEST_F(Commands, ACheckpointAloneDecodesWhatItLearned) {
  dir_.write("train.txt", "the weaver follows a red thread home.\n");
  train("run", "steps=60 num_epoch=1000");
  remove_tree(dir_.path("tokenizer.model"));
  const std::string decode = "decode load_parameters_path=" + dir_.path("run");
  EXPECT_EQ(run_weft(decode, {"prompt=the weaver"}).out,
            "Input `the weaver` -> ` follows a red thread home.`\n");

  const std::string hot =
      decode + " decode_sampling_strategy=weighted decode_sampling_temperature=9 prompt=the";
  EXPECT_EQ(run_weft(hot).out, run_weft(hot).out);
  EXPECT_NE(run_weft(hot).out, run_weft(hot + " init_weights_seed=1").out);
  EXPECT_THAT(run_weft(decode + " max_target_length=2").err, HasSubstr("max_target_length"));
}

TEST_F(Commands, EvaluationScoresEachRecordOnceAtAnyBatchSize) {
  const std::string keys =
      "eval_interval=4 tokenize_eval_data=false add_bos=false add_eos=false packing=false "
      "grain_eval_files=" +
      dir_.write("eval.txt", "1 2\n1 2 3 4 5 6 7 8 9 10\n4 5 6\n");
  train("ones", keys + " eval_per_device_batch_size=1");
  train("twos", keys);
  EXPECT_THAT(series("twos", "eval/total_weights"), ElementsAre(12, 12, 12));
  EXPECT_THAT(series("twos", "eval/avg_loss"),
              ::testing::Pointwise(::testing::DoubleNear(1e-5), series("ones", "eval/avg_loss")));
  train("first", keys + " eval_steps=1");
  EXPECT_THAT(series("first", "eval/total_weights"), ElementsAre(10, 10, 10));
}

TEST_F(Commands, ATargetLossEndsTheRun) {
  train("run",
        "steps=50 num_epoch=9 eval_interval=2 eval_steps=2 target_eval_loss=4 grain_eval_files=" +
            dir_.path("train.txt"));
  const std::vector<double> losses = series("run", "eval/avg_loss");
  ASSERT_GT(losses.size(), 1);
  EXPECT_LE(losses.back(), 4);
  EXPECT_GT(losses[losses.size() - 2], 4);
  EXPECT_EQ(saved_steps(checkpoints("run")).back(), 2 * (std::ssize(losses) - 1));
}

TEST_F(Commands, TheBatchRampsUp) {
  train("run",
        "enable_rampup_batch_size=true per_device_batch_size=6 per_device_batch_size_start=2 "
        "per_device_batch_size_increment=2 global_rampup_samples=10 steps=7");
  EXPECT_THAT(series("run", "perf/per_device_tokens"), ElementsAre(64, 64, 64, 128, 128, 192, 192));
}

TEST_F(Commands, TheEndOfTheDataAndDroppedTokensAreReported) {
  dir_.write("train.txt", "1 2 3 4 5 6 7\n1 2 3 4 5\n1 2\n");
  const Outcome outcome = train(
      "run",
      "tokenize_train_data=false add_bos=false add_eos=false tokenizer_path= max_target_length=4 "
      "use_truncation=true");
  EXPECT_THAT(outcome.err, mentions("ended after 2 of 10 steps", "dropped 4 tokens"));
  EXPECT_EQ(saved_steps(checkpoints("run")).back(), 1);
}

TEST_F(Commands, ADivergedRunFailsAndSavesNoSuchWeights) {
  const std::string keys =
      "opt_type=sgd learning_rate=1e38 gradient_clipping_threshold=0 checkpoint_period=1 ";
  const Outcome outcome = run_weft(command("run", keys));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("at step 1"));
  const std::string stubborn = keys + "abort_on_nan_loss=false abort_on_inf_loss=false";
  EXPECT_EQ(run_weft(command("stubborn", stubborn)).status, 1);
  for (const char* name : {"run", "stubborn"})
    EXPECT_THAT(saved_steps(checkpoints(name)), ElementsAre(0));
}

TEST_F(Commands, AModelTooLargeIsRefusedBeforeAllocating) {
  const Outcome outcome = run_weft("train model_name=llama3.1-405b dataset_type=synthetic");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, mentions("does not fit", "mlp.w", "base_num_decoder_layers"));
}

TEST_F(Commands, TrainReadsAConfigurationFromAPipe) {
  const std::string script =
      dir_.write("piped.sh", R"(shift; exec "$1" train <(cat "$2") dataset_type=synthetic)");
  const Outcome outcome = run_weft("bash " + script + " - " + built_path("weft ") +
                                   source_path("tests/fixtures/program-v1.yml WEFT"));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("decoder_block=simple"));
}

TEST_F(Commands, TrainRefusesWhatConfigResolves) {
  const std::string keys =
      " model_name=gemma4-26b compile_topology=v5e-16 tokenizer_path=absent.model";
  const Json resolved =
      parse_json(run_weft("config" + keys + " --json", {}, "", {"M_PER_DEVICE_BATCH_SIZE=2"}).out);
  EXPECT_EQ(resolved["global_batch_size_to_train_on"], 32);
  EXPECT_EQ(resolved["num_parameters"], nullptr);
  const Outcome outcome = run_weft("train" + keys);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, mentions("decoder_block=gemma4", "global_head_dim"));
}

TEST_F(Commands, TheVersionListsWhatLoads) {
  const std::string text = run_weft("--version").out;
  EXPECT_THAT(text, ::testing::MatchesRegex("weft [0-9.]+\n.*"));
  EXPECT_THAT(text, mentions("MPI: yes", "Parquet and Arrow: yes", "serving: yes"));
}

TEST_F(Commands, BashCompletesCommandsFlagsKeysAndChoices) {
  const std::string script = dir_.write("weft.bash", run_weft("completions").out);
  for (const auto& [typed, offered] : std::vector<std::pair<std::string, std::string>>{
           {"tr", "train"},
           {"data tok", "tokenize"},
           {"decode triage --inp", "--input"},
           {"chat tria", ""},
           {"decode triage --input tr", ""},
           {"chat triage system_p", "system_prompt="},
           {"serve run.yml --ap", "--api-key"},
           {"train run.yml max_target_l", "max_target_length="},
           {"train decoder_block = mix", "mixtral"},
           {"train packing =", "true false"},
           {"train grain_train_files = tr", ""},
           {"report per_device_b", ""}}) {
    const std::string ask = fmt::format(
        ". {}; COMP_WORDS=(weft {}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _weft; echo "
        "${{COMPREPLY[*]}}",
        script, typed);
    EXPECT_EQ(run_program({"bash", "-c", ask}).out, offered + '\n') << typed;
  }
}

TEST_F(Commands, AFamilyFromOutsideTheTreeTrainsOnAnyMesh) {
  const std::string example = parent_of(canonical_path("/proc/self/exe")) + "/weft_sandwich ";
  for (const auto& [name, layout] : {std::pair("one", ""), {"mesh", "fsdp=2 tensor=2"}}) {
    const Outcome outcome =
        run_program(words(example + command(name, "decoder_block=sandwich" + on_mesh(layout, 4))));
    ASSERT_EQ(outcome.status, 0) << outcome.out;
  }
  expect_close_runs("mesh", "one");
  EXPECT_THAT(contents_of(checkpoints("one") + "0/manifest.json"), HasSubstr("last_mlp"));
  EXPECT_THAT(run_weft("decode load_parameters_path=" + dir_.path("one")).err,
              HasSubstr("sandwich"));
}

TEST_F(Commands, ConfigCountsAndExplains) {
  EXPECT_EQ(parse_json(run_weft("config --json model_name=llama2-7b").out)["num_parameters"],
            6738415616);
  EXPECT_THAT(run_weft("config --explain steps steps=4").out, mentions("steps = 4", "argument"));
  EXPECT_THAT(run_weft("config --explain stepz").err, HasSubstr("did you mean steps?"));
  EXPECT_EQ(run_weft("fly").status, 2);
}

TEST_F(Commands, ATokenizerRoundTripsAnyText) {
  const std::string model = " tokenizer_path=" + dir_.path("new/t.model");
  const std::string make =
      "tokenizer train vocab_size=320 grain_train_files=" + dir_.path("train.txt") + model;
  ASSERT_EQ(run_weft(make).status, 0);
  EXPECT_THAT(run_weft(make).err, HasSubstr("--force"));
  EXPECT_THAT(run_weft(make + " --force vocab_size=50").err, HasSubstr("too small"));
  const std::string text = "the cat  sees\t\xE7\xB9\x94 42\nhome\n";
  const std::string ids = run_weft("tokenizer encode" + model, {}, text).out;
  EXPECT_EQ(run_weft("tokenizer decode" + model, {}, ids).out, text);
  EXPECT_THAT(run_weft("tokenizer decode prompt=9999" + model).err, HasSubstr("no token 9999"));
  EXPECT_THAT(run_weft(command("run", model)).err, mentions("320 tokens", "vocab_size is 300"));
}

}  // namespace
}  // namespace weft::testing
