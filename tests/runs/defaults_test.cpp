// With few keys, a run does what its user meant.
#include <csignal>
#include <numeric>

#include "support/text_run.h"
#include "weft/checkpoint/reader.h"
#include "weft/config/data_keys.h"
#include "weft/config/fine_tuning.h"
#include "weft/data/encoding.h"
#include "weft/data/sample.h"
#include "weft/data/source.h"
#include "weft/job/options/data.h"
#include "weft/job/saved_keys.h"

namespace weft::testing {
namespace {

class RunDefaults : public TextRun {
 protected:
  // A tiny model and its tokenizer, and no key of training.
  std::string bare(const std::string& more) const {
    return fmt::format(
        " base_emb_dim=32 base_num_decoder_layers=2 base_num_query_heads=4 base_num_kv_heads=2 "
        "head_dim=8 base_mlp_dim=48 vocab_size=300 base_output_directory={0} run_name=run "
        "metrics_file={0}run.jsonl tokenizer_path={0}tokenizer.model {1}",
        dir_.path(), more);
  }
  std::string text() const { return " grain_train_files=" + dir_.path("train.txt") + ' '; }
  Outcome train_bare(const std::string& more) const {
    Outcome outcome = run_weft("train" + bare(more));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome;
  }
  std::string pairs(int count, const std::string& answer = " the loom") const {
    std::string lines;
    for (const std::string& line : split(sentences(count), '\n')) {
      if (!line.empty()) lines += dump_json({{"prompt", line}, {"completion", answer}}) + '\n';
    }
    return " use_sft=true grain_train_files=" + dir_.write("pairs.jsonl", lines) + ' ';
  }
  Json saved(const std::string& key) const {
    return saved_value(Checkpoint(dir_.path("run")), key);
  }
  std::vector<double> rates() const { return series("run", "learning/current_learning_rate"); }
  void expect_a_whole_schedule(double peak) const {
    EXPECT_NEAR(std::ranges::max(rates()) / peak, 1, 1e-5);
    EXPECT_NEAR(rates().back() / peak, 0.1, 1e-5);
  }
  double scored_tokens() const {
    const std::vector<double> weights = series("run", "learning/total_weights");
    return std::accumulate(weights.begin(), weights.end(), 0.0);
  }
};

TEST_F(RunDefaults, RandomTokensComeOnlyOnRequest) {
  for (const std::string& keys :
       {std::string(), std::string("use_sft=true"), "grain_eval_files=" + dir_.path("train.txt")}) {
    const Outcome outcome = run_weft("train" + bare(keys));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, mentions("no training data", "dataset_type=synthetic"));
  }
  EXPECT_THAT(train_bare(tiny("dataset_type=synthetic")).err, HasSubstr("random tokens"));
}

TEST_F(RunDefaults, RandomTokensLeaveTheKeysOfEvaluationDataUnread) {
  train("run", "steps=1 dataset_type=synthetic grain_eval_files=a.txt hf_eval_files=b.txt");
  EXPECT_EQ(series("run", "learning/loss").size(), 1);
}

TEST_F(RunDefaults, AnyKeyThatNamesDataIsReadOrRefused) {
  EXPECT_THAT(train_bare(tiny("hf_train_files=" + dir_.path("train.txt"))).err,
              Not(HasSubstr("random tokens")));
  EXPECT_EQ(saved("dataset_type"), "hf");
  EXPECT_EQ(config_of("dataset_name=mine").text("dataset_type"), "tfds");

  const auto refusal = [](const std::string& keys) {
    return error_of([&] { require_data(config_of(keys)); });
  };
  const std::string chosen = dir_.write("chosen.yml", "dataset_type: hf\nhf_path: a\n");
  const std::string named = dir_.write("named.yml", "hf_path: a\n");
  EXPECT_THAT(refusal(chosen + " grain_train_files=b"), HasSubstr("add dataset_type=grain"));
  EXPECT_THAT(refusal("hf_path=a grain_train_files=b"), HasSubstr("would not be read"));
  EXPECT_EQ(refusal(named + " dataset_type=synthetic"), "no error");
  EXPECT_EQ(refusal(named + " grain_train_files=b"), "no error");
  EXPECT_EQ(config_of(named + " grain_train_files=b").text("dataset_type"), "grain");
}

TEST_F(RunDefaults, TheStepsAndScheduleFollowFromTheData) {
  const std::string keys = text() + "max_target_length=32 per_device_batch_size=2 ";
  train_bare(keys);
  const size_t one_epoch = rates().size();
  EXPECT_EQ(saved("steps"), one_epoch);
  expect_a_whole_schedule(3e-5);
  EXPECT_THAT(train_bare(keys).err, HasSubstr("nothing to train"));

  train_bare(keys + "num_epoch=3");
  EXPECT_EQ(saved("steps"), 3 * one_epoch);
  EXPECT_NEAR(rates().size(), 3 * one_epoch, 3);
  EXPECT_GT(rates()[one_epoch], 2 * rates()[one_epoch - 1]);
  train_bare(keys + "num_epoch=4");
  EXPECT_NEAR(rates().size(), 4 * one_epoch, 4);
}

TEST_F(RunDefaults, AResumeOnMoreDevicesEndsWithItsSchedule) {
  const std::string keys = text() + "max_target_length=32 per_device_batch_size=1 ";
  train_bare(keys + "checkpoint_period=20 save_checkpoint_on_completion=false");
  const size_t alone = rates().size();
  for (const int64_t step : saved_steps(checkpoints("run"))) {
    if (step > 20) remove_tree(checkpoints("run") + std::to_string(step));
  }
  train_bare(keys + "cpu_device_count=2");
  EXPECT_NEAR(rates().size(), 21 + (alone - 21) / 2.0, 1);
  EXPECT_NEAR(rates().back(), 3e-6, 1e-7);
}

TEST_F(RunDefaults, NewDataUnderAFullStateGetsItsOwnScheduleAndRows) {
  train_bare(pairs(24) + "run_name=first");
  remove_file(dir_.path("run.jsonl"));
  std::string lines;
  std::string answer;
  for (int i = 0; i < 200; ++i) answer += " us";
  for (int i = 0; i < 120; ++i)
    lines += dump_json({{"prompt", std::to_string(i)}, {"completion", answer}}) + '\n';
  const Outcome outcome =
      train_bare("use_sft=true grain_train_files=" + dir_.write("new.jsonl", lines) +
                 " load_full_state_path=" + dir_.path("first"));
  EXPECT_THAT(outcome.err, Not(HasSubstr("being cut")));
  EXPECT_GT(rates().front(), 4 * rates().back());
  EXPECT_NEAR(rates().back(), 2e-6, 1e-7);
}

TEST_F(RunDefaults, AFullStateMayGoOnUnderAnotherObjective) {
  train_bare(text() + "run_name=first");
  remove_file(dir_.path("run.jsonl"));
  train_bare(pairs(200) + "load_full_state_path=" + dir_.path("first"));
  EXPECT_EQ(saved("sft_train_on_completion_only"), true);
  EXPECT_NEAR(rates().back(), 2e-6, 1e-7);
}

TEST_F(RunDefaults, ASmallMixtureIsFittedToo) {
  train_bare(fmt::format("grain_train_files={},0.9;{},0.1", dir_.write("few.txt", sentences(9)),
                         dir_.path("train.txt")));
  EXPECT_GE(rates().size(), 90);
  EXPECT_NEAR(rates().size() / saved("steps").get<double>(), 1, 0.1);
}

TEST_F(RunDefaults, TheEpochsThatARefusalAdvisesReachTheSteps) {
  const std::string err = run_weft("train" + bare(text() + "steps=2000")).err;
  ASSERT_THAT(err, HasSubstr("or set num_epoch="));
  train_bare(text() + "steps=2000 " + std::string(trim(err.substr(err.rfind("num_epoch=")))));
  EXPECT_EQ(rates().size(), 2000);
}

TEST_F(RunDefaults, ABadExampleCanBeSkipped) {
  const std::string keys = pairs(120) + "max_bad_records=2 num_epoch=1";
  const std::string path = dir_.path("pairs.jsonl");
  dir_.write("pairs.jsonl", "{\"prompt\": \"a\"}\nnot JSON\n" + contents_of(path));
  EXPECT_THAT(train_bare(keys).err, HasSubstr("skipping bad record 2"));
  EXPECT_GE(rates().size(), 50);
  EXPECT_EQ(std::llround(scored_tokens()) % 120, 0);
}

TEST_F(RunDefaults, EvalScoresWhatARunHeldOutOfItsFile) {
  const std::string file = " hf_path=" + dir_.path("train.txt");
  train_bare(file + " steps=3 train_split=train[:90%] eval_split=train[90%:]");
  const Outcome outcome = run_weft("eval --json load_parameters_path=" + dir_.path("run") + file);
  EXPECT_EQ(parse_json(outcome.out)["tokens"], series("run", "eval/total_weights").back());
}

TEST_F(RunDefaults, EveryTokenOfALongDocumentIsTrainedOn) {
  std::string ids;
  for (int i = 0; i < 500; ++i) ids += std::to_string(i % 300) + ' ';
  train_bare("grain_train_files=" + dir_.write("ids.txt", ids) +
             " tokenize_train_data=false add_bos=false add_eos=false max_target_length=16");
  EXPECT_EQ(scored_tokens(), 499);
}

TEST_F(RunDefaults, DataThatOutlastsItsEstimateIsReadAtTheLastRate) {
  train_bare(text() + "max_target_length=32 per_device_batch_size=2 steps=10 steps_from_data=true");
  EXPECT_GT(rates().size(), 20);
  expect_a_whole_schedule(3e-5);
}

TEST_F(RunDefaults, AFewConversationsGetEnoughSteps) {
  train_bare(pairs(24));
  EXPECT_GE(rates().size(), 32);
  expect_a_whole_schedule(2e-5);
  const std::vector<double> norms = series("run", "learning/param_norm");
  EXPECT_NE(norms.back(), norms.front());
  const auto answer =
      std::ssize(Tokenizer::load(dir_.path("tokenizer.model")).encode("home the loom")) -
      std::ssize(Tokenizer::load(dir_.path("tokenizer.model")).encode("home"));
  EXPECT_EQ(scored_tokens(), saved("num_epoch").get<int64_t>() * 24 * (answer + 1));
}

TEST_F(RunDefaults, AFineTunesShortRowsDoNotLimitItsPrompts) {
  train("base", "steps=1");
  train_bare(pairs(24) + "load_parameters_path=" + dir_.path("base"));
  EXPECT_LE(saved("max_target_length"), 64);
  const Outcome outcome =
      run_weft("decode load_parameters_path=" + dir_.path("run"), {"prompt=" + sentences(20)});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST_F(RunDefaults, MegatronsEndlessEpochsAreNotCounted) {
  ASSERT_EQ(run_weft("data tokenize" + bare(text()) + " --output " + dir_.path("tokens")).status,
            0);
  const std::string keys =
      "grain_file_type=mmap_npy max_target_length=32 per_device_batch_size=8 "
      "grain_train_files=" +
      dir_.path("tokens");
  Weft job("train" + bare(keys + " run_name=endless"));
  job.await("completed step: 60,");
  job.signal(SIGTERM);
  EXPECT_EQ(job.finish().status, 128 + SIGTERM);
  EXPECT_THAT(train_bare(keys + " steps=5 steps_from_data=true").err, HasSubstr("the data ended"));
}

TEST_F(RunDefaults, RowsGrowToHoldALongExample) {
  std::string answer;
  for (int i = 0; i < 2100; ++i) answer += " us";
  const Outcome outcome = train_bare(pairs(1, answer) + "num_epoch=1");
  EXPECT_THAT(outcome.err, Not(HasSubstr("being cut")));
  EXPECT_GT(scored_tokens(), 2100);
}

TEST_F(RunDefaults, WhatTheUserSetIsNotFitted) {
  train_bare(pairs(24) + "max_target_length=64 per_device_batch_size=3 num_epoch=1");
  EXPECT_EQ(saved("max_target_length"), 64);
  EXPECT_EQ(saved("per_device_batch_size"), 3);
  EXPECT_EQ(saved("num_epoch"), 1);
}

TEST_F(RunDefaults, DataThatEndsInsideTheWarmUpIsRefused) {
  const Outcome outcome = run_weft(command("run", "steps=150001"));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, mentions("inside the warm-up of 15000", "num_epoch"));
  EXPECT_EQ(outcome.out, "");
}

TEST_F(RunDefaults, RanksAgreeOnWhatIsFitted) {
  const Outcome outcome = run_weft(mpirun(2) + "train" + bare(pairs(24)));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  expect_a_whole_schedule(2e-5);
}

TEST_F(RunDefaults, NamedEvaluationDataIsScoredAtTheEnd) {
  const std::string keys = "grain_eval_files=" + dir_.write("eval.txt", "rain follows the cat.\n");
  EXPECT_THAT(train("run", keys).out, HasSubstr("Completed eval after train step 9,"));
  EXPECT_THAT(train("off", keys + " eval_interval=-1").out, Not(HasSubstr("Completed eval")));
}

TEST_F(RunDefaults, ASampleTellsTheSizeOfALargeCorpus) {
  constexpr int kDocuments = 2'200'000;
  std::string corpus;
  for (int i = 0; i < kDocuments; ++i)
    corpus +=
        i < kDocuments / 2 ? "1 2 3 4\n" : "100 200 100 200 100 200 100 200 100 200 1 2 3 4\n";
  const std::string plain = dir_.write("large.txt", corpus + corpus);
  for (int shard = 0; shard < 40; ++shard)
    dir_.write(fmt::format("shards/{}.txt", shard), corpus.substr(0, 8 * 60'000));
  for (const auto& [files, tokens] :
       {std::pair(plain, 18.0 * kDocuments), {dir_.path("shards/*"), 40 * 60'000 * 4}}) {
    const Config config = config_of(
        tiny("tokenize_train_data=false add_bos=false add_eos=false grain_train_files=" + files));
    const DataSample sample(data_options(config, Split::kTrain),
                            find_data(data_files(config, Split::kTrain)), std::nullopt);
    EXPECT_FALSE(sample.is_whole());
    EXPECT_NEAR(sample.extent(data_options(config, Split::kTrain)).tokens / tokens, 1, 0.03)
        << files;
  }
}

TEST(JobDefaults, FineTuningStartsFromMaxTextsFiles) {
  const Config sft = config_of("use_sft=true");
  EXPECT_TRUE(sft.flag("sft_train_on_completion_only"));
  EXPECT_EQ(sft.real("learning_rate"), 2e-5);
  const Config dpo = config_of("use_dpo=true");
  EXPECT_EQ(dpo.real("learning_rate"), 5e-7);
  EXPECT_EQ(dpo.real("gradient_clipping_threshold"), 10);
  EXPECT_EQ(dpo.integer("max_target_length"), 512);
  EXPECT_EQ(dpo.real("per_device_batch_size"), 2);
  EXPECT_EQ(config_of("use_dpo=true learning_rate=3e-5").real("learning_rate"), 3e-5);
}

TEST(JobDefaults, LoraHasARankAnAlphaAndARate) {
  const Config lora = config_of("use_sft=true lora.enable_lora=true");
  EXPECT_EQ(lora.integer("lora.lora_rank"), 16);
  EXPECT_EQ(lora.real("lora.lora_alpha"), 32);
  EXPECT_EQ(lora.real("learning_rate"), 2e-4);
  const Config implied = config_of("lora.lora_rank=4");
  EXPECT_TRUE(implied.flag("lora.enable_lora"));
  EXPECT_EQ(implied.real("lora.lora_alpha"), 8);
}

TEST_F(RunDefaults, Int4UnderLoraNamesTheKeyOfQlora) {
  const Outcome outcome = run_weft(command("run", "lora.enable_lora=true quantization=int4"));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("lora.lora_weight_qtype=int4"));
}

TEST(JobDefaults, AResumedRunKeepsThoseThatItBeganWith) {
  ConfigSources sources = {words("model_name=llama3.3-70b use_sft=true grain_train_files=a")};
  EXPECT_EQ(load_config(sources).text("rope_type"), "llama3.1");
  sources.resumed = {{"rope_type", R"("default")"}, {"use_sft", "true"},
                     {"learning_rate", "3e-5"},     {"sft_train_on_completion_only", "false"},
                     {"steps", "150001"},           {"learning_rate_schedule_steps", "150001"}};
  const Config resumed = load_config(sources);
  for (const auto& [key, value] : sources.resumed)
    EXPECT_EQ(resumed.value(key), parse_json(value)) << key;
  EXPECT_FALSE(resumed.flag("steps_from_data"));
  sources.arguments = words("grain_train_files=a");
  sources.resumed = {{"use_truncation", "true"}};
  EXPECT_TRUE(load_config(sources).flag("use_truncation"));
}

TEST(JobDefaults, WhatTheUserSetWinsOverMlperfsRules) {
  const Config config = config_of(
      "dataset_type=c4_mlperf learning_rate=3e-3 warmup_steps_fraction=0.2 eval_interval=7 "
      "eval_steps=5 learning_rate_schedule_steps=90 add_bos=true");
  EXPECT_EQ(config.real("learning_rate"), 3e-3);
  EXPECT_EQ(config.real("warmup_steps_fraction"), 0.2);
  EXPECT_EQ(config.integer("eval_interval"), 7);
  EXPECT_EQ(config.integer("eval_steps"), 5);
  EXPECT_EQ(config.integer("learning_rate_schedule_steps"), 90);
  EXPECT_EQ(config.integer("steps"), 90);
  EXPECT_TRUE(config.flag("add_bos"));
}

TEST(JobDefaults, APresetsOwnValueMayBeRepeated) {
  EXPECT_EQ(config_of("model_name=qwen2.5-7b tokenizer_type=huggingface").text("tokenizer_type"),
            "huggingface");
  EXPECT_THAT(error_of([] { config_of("model_name=qwen2.5-7b base_emb_dim=64"); }),
              HasSubstr("override_model_config"));
}

TEST_F(RunDefaults, AFileThatContradictsItsOwnPresetIsRefusedOrWins) {
  const std::string keys = "model_name: llama2-7b\nbase_emb_dim: 64\n";
  EXPECT_THAT(error_of([&] { config_of(dir_.write("both.yml", keys)); }),
              mentions("both.yml:2", "override_model_config"));
  const std::string meant = dir_.write("meant.yml", keys + "override_model_config: true\n");
  EXPECT_EQ(config_of(meant).integer("base_emb_dim"), 64);
}

}  // namespace
}  // namespace weft::testing
