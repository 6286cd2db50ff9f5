#include <csignal>
#include <filesystem>
#include <thread>

#include "support/tags.h"
#include "support/text_run.h"
#include "weft/checkpoint/reader.h"

namespace weft::testing {
namespace {

class Resume : public TextRun {
 protected:
  void expect_same_runs(const std::string& a, const std::string& b, int last_step) const {
    for (const char* metric :
         {"step", "learning/loss", "learning/raw_grad_norm", "learning/current_learning_rate"}) {
      EXPECT_EQ(series(a, metric), series(b, metric)) << metric;
    }
    for (const std::string file : {"/params.safetensors", "/optimizer.safetensors"}) {
      const std::string name = std::to_string(last_step) + file;
      EXPECT_TRUE(contents_of(checkpoints(a) + name) == contents_of(checkpoints(b) + name)) << name;
    }
  }

  void flip_last_byte(const std::string& name) const {
    std::string bytes = contents_of(dir_.path(name));
    bytes.back() ^= 1;
    dir_.write(name, bytes);
  }

  std::string refusal(const std::string& name, const std::string& more) const {
    const Outcome outcome = run_weft(command(name, more));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.out, Not(HasSubstr("completed step")));
    return outcome.err;
  }
};

SUITE_THREADED(Resume);

TEST_F(Resume, TenStepsEqualFiveAndFive) {
  int index = 0;
  for (const std::string variant :
       {"", "dtype=bfloat16 async_checkpointing=false", "weight_dtype=bfloat16 grad_dtype=bfloat16",
        "mu_dtype=bfloat16", "opt_type=adam_pax gradient_accumulation_steps=2",
        ("enable_rampup_batch_size=true per_device_batch_size=4 per_device_batch_size_start=1 "
         "per_device_batch_size_increment=1 global_rampup_samples=12")}) {
    const std::string keys =
        "dropout_rate=0.2 enable_data_shuffling=true learning_rate_schedule_steps=10 " + variant;
    const std::string whole = "whole" + std::to_string(++index);
    const std::string halves = "halves" + std::to_string(index);
    train(whole, keys);
    train(halves, keys + " steps=5");
    EXPECT_THAT(train(halves, keys).err, HasSubstr("resuming at step 5"));
    expect_same_runs(whole, halves, 9);
  }
}

TEST_F(Resume, ThreeEpochsKeepTheirOrderThroughThreeStops) {
  dir_.write("train.txt", sentences(10));
  const std::string keys = "packing=false num_epoch=3 learning_rate_schedule_steps=15 steps=";
  train("whole", keys + "15");
  for (const char* steps : {"3", "6", "14", "15"}) train("parts", keys + steps);
  expect_same_runs("whole", "parts", 14);
}

TEST_F(Resume, TheThreadCountChangesNoLossBeyondRounding) {
  for (const std::string threads : {"1", "3"}) {
    ASSERT_EQ(
        run_weft(command("t" + threads, "dropout_rate=0.2"), {}, "", {"OMP_NUM_THREADS=" + threads})
            .status,
        0);
  }
  EXPECT_THAT(series("t1", "learning/loss"),
              ::testing::Pointwise(::testing::DoubleNear(1e-5), series("t3", "learning/loss")));
}

TEST_F(Resume, ASignalSavesAndLosesNothing) {
  const std::string keys = "dropout_rate=0.1 num_epoch=100000 learning_rate_schedule_steps=1000 ";
  for (const int signal : {SIGTERM, SIGINT}) {
    const std::string name = "stopped" + std::to_string(signal);
    Weft job(command(name, keys + "steps=1000000"));
    job.await("completed step: 3,");
    job.signal(signal);
    EXPECT_EQ(job.finish().status, 128 + signal);
    const int done = static_cast<int>(series(name, "step").size());
    EXPECT_EQ(saved_steps(checkpoints(name)).back(), done - 1);
    const std::string steps = "steps=" + std::to_string(done + 2);
    train(name, keys + steps);
    train(name + "-whole", keys + steps);
    expect_same_runs(name, name + "-whole", done + 1);
  }
}

TEST_F(Resume, AKillDuringSavesLeavesACheckpoint) {
  const std::string keys =
      "checkpoint_period=1 max_num_checkpoints_to_keep=1 num_epoch=100000 "
      "learning_rate_schedule_steps=1000 ";
  for (int round = 0; round < 8; ++round) {
    Weft job(command("killed", keys + "steps=1000000"));
    job.await("saved the checkpoint");
    std::this_thread::sleep_for(std::chrono::microseconds(700 * round));
    job.signal(SIGKILL);
    EXPECT_EQ(job.finish().status, -SIGKILL);
    ASSERT_FALSE(saved_steps(checkpoints("killed")).empty());
  }
  const int last = static_cast<int>(saved_steps(checkpoints("killed")).back()) + 2;
  train("killed", keys + "steps=" + std::to_string(last + 1));
  train("whole", keys + "checkpoint_period=1000 steps=" + std::to_string(last + 1));
  expect_same_runs("killed", "whole", last);
  EXPECT_THAT(list_directory(checkpoints("killed")), ElementsAre(".lock", std::to_string(last)));
}

TEST_F(Resume, SavesByPeriodAndKeepsTheNewest) {
  train("all", "checkpoint_period=4");
  EXPECT_THAT(saved_steps(checkpoints("all")), ElementsAre(0, 4, 8, 9));
  train("two",
        "checkpoint_period=4 max_num_checkpoints_to_keep=2 save_checkpoint_on_completion=false");
  EXPECT_THAT(saved_steps(checkpoints("two")), ElementsAre(4, 8));
}

TEST_F(Resume, RefusesAChangedRunWithTheDifferences) {
  train("run", "steps=2");
  EXPECT_THAT(refusal("run", "base_mlp_dim=64 opt_type=sgd data_shuffle_seed=4"),
              mentions("base_mlp_dim was 48 and is now 64", "opt_type was adamw",
                       "data_shuffle_seed was 0"));
  dir_.write("other.txt", sentences(200));
  ASSERT_EQ(run_weft("tokenizer train vocab_size=290 grain_train_files=" + dir_.path("other.txt") +
                     " tokenizer_path=" + dir_.path("other.model"))
                .status,
            0);
  EXPECT_THAT(refusal("run", "tokenizer_path=" + dir_.path("other.model")),
              HasSubstr("tokenizer differs"));
  EXPECT_THAT(refusal("run", "grain_train_files=" + dir_.path("other.txt")),
              mentions("300 documents", "200 documents"));
  EXPECT_EQ(series("run", "step").size(), 2);
}

TEST_F(Resume, NeverTrainsOnDamage) {
  train("run", "steps=2");
  for (const auto& [file, named] : std::map<std::string, std::string>{
           {"params.safetensors", "tensor decoder.logits_dense.kernel"},
           {"optimizer.safetensors", "tensor nu.decoder.logits_dense.kernel"},
           {"manifest.json", "manifest.json"}}) {
    flip_last_byte("run/checkpoints/1/" + file);
    EXPECT_THAT(refusal("run", ""), HasSubstr(named));
    flip_last_byte("run/checkpoints/1/" + file);
  }
  train("run");
}

TEST_F(Resume, AnOutputPathBeneathAFileFailsFirst) {
  const std::string path = dir_.path("train.txt/out");
  EXPECT_THAT(refusal("run", "base_output_directory=" + path), HasSubstr(path));
}

TEST_F(Resume, ASecondJobOnARunIsRefused) {
  const Weft first(command("run", "steps=1000000 num_epoch=100000"));
  first.await("completed step");
  EXPECT_THAT(refusal("run", ""), HasSubstr("another job"));
}

TEST_F(Resume, AFolderThatMovesOrVanishesIsNoticedAndNoStepIsLost) {
  const std::string keys = "num_epoch=100000 learning_rate_schedule_steps=1000 steps=";
  for (const std::string name : {"moved", "removed"}) {
    Weft job(command(name, keys + "1000000 checkpoint_period=1000000"));
    job.await("saved the checkpoint");
    if (name == "moved") {
      std::filesystem::rename(dir_.path(name), dir_.path("elsewhere"));
    } else {
      remove_tree(checkpoints(name));
    }
    const Outcome outcome = job.finish();
    std::string run = "elsewhere";
    for (const std::string& entry : list_directory(dir_.path())) {
      if (entry.starts_with(name + "-rescued-")) run = entry;
    }
    const int last = static_cast<int>(series(name, "step").back());
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr("saved at " + checkpoints(run) + std::to_string(last)));
    EXPECT_FALSE(path_exists(checkpoints(name)));

    const std::string rest = keys + std::to_string(last + 3);
    EXPECT_THAT(train(name, rest + " run_name=" + run).err,
                HasSubstr("resuming at step " + std::to_string(last + 1)));
    train(name + "-whole", rest);
    const std::string file = std::to_string(last + 2) + "/params.safetensors";
    EXPECT_TRUE(contents_of(checkpoints(run) + file) ==
                contents_of(checkpoints(name + "-whole") + file));
  }
}

TEST_F(Resume, ALimitOnAddressSpaceMakesTrainingPauseForASave) {
  // 80 MB of state, and the least limit that lets it train, to within half of that.
  const std::string keys =
      " vocab_size=100000 steps=1 max_target_length=8 enable_tensorboard=false";
  for (const std::string limit : {"v", "d"}) {
    const auto run_within = [&](int64_t mebibytes, const std::string& more) {
      const std::string script =
          dir_.write("limited", fmt::format("ulimit -{} {}; exec \"$@\"", limit, mebibytes << 10));
      return run_weft(fmt::format("sh {} WEFT {}", script, command(limit, keys + more)), {}, "",
                      {"OMP_NUM_THREADS=1", "MALLOC_ARENA_MAX=1"});
    };
    int64_t enough = 1280;
    const std::string unsaved = " enable_checkpointing=false metrics_file=";
    if (run_within(enough, unsaved).status != 0) GTEST_SKIP() << "sanitizers reserve more";
    for (int64_t cut = enough / 2; cut >= 20; cut /= 2)
      enough -= run_within(enough - cut, unsaved).status == 0 ? cut : 0;
    const Outcome outcome = run_within(enough + 20, "");
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(outcome.err, HasSubstr("training pauses"));
  }
  train("free", keys);
  for (const char* name : {"v", "d"}) expect_same_runs(name, "free", 0);
}

TEST_F(Resume, AFullDiskLeavesEveryEarlierCheckpointWhole) {
  const std::string keys = "steps=100 num_epoch=100 checkpoint_period=1 ";
  const std::string script = dir_.write(
      "small-disk", fmt::format("mkdir {0}run && mount -t tmpfs -o size=3m none {0}run || exit 77\n"
                                "\"$@\"; status=$?; cp -r {0}run {0}kept; exit $status\n",
                                dir_.path()));
  if (run_program({"unshare", "--mount", "--map-root-user", "true"}).status != 0)
    GTEST_SKIP() << "needs the right to make a mount namespace";
  const Outcome outcome = run_weft(
      fmt::format("unshare --mount --map-root-user sh {} WEFT {}", script, command("run", keys)));
  if (outcome.status == 77) GTEST_SKIP() << "needs the right to mount a tmpfs";
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, mentions("earlier ones are untouched", "No space left"));

  const std::vector<int64_t> kept = saved_steps(checkpoints("kept"));
  ASSERT_GT(kept.size(), 1);
  train("whole", keys + "checkpoint_period=1 learning_rate_schedule_steps=100 steps=" +
                     std::to_string(kept.back() + 1));
  for (const int64_t step : kept) {
    for (const char* file : {"params", "optimizer"}) {
      const std::string name = fmt::format("{}/{}.safetensors", step, file);
      EXPECT_TRUE(contents_of(checkpoints("kept") + name) ==
                  contents_of(checkpoints("whole") + name))
          << name;
    }
  }
}

TEST_F(Resume, DataThatVanishesMidRunSavesThenFails) {
  Weft job(command("run", "steps=1000000 num_epoch=100000 save_checkpoint_on_start=false"));
  job.await("completed step: 1,");
  std::filesystem::remove(dir_.path("train.txt"));
  const Outcome outcome = job.finish();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("train.txt"));
  EXPECT_THAT(saved_steps(checkpoints("run")), ElementsAre(std::ssize(series("run", "step")) - 1));
}

TEST_F(Resume, AnotherRunCanTakeTheWeightsOrTheWholeState) {
  const std::string keys = "learning_rate_schedule_steps=10 checkpoint_period=4 ";
  train("first", keys);
  const std::vector<double> losses = series("first", "learning/loss");
  train("branch", keys + "load_full_state_path=" + checkpoints("first") + "4/items");
  EXPECT_EQ(series("branch", "learning/loss"), std::vector(losses.begin() + 5, losses.end()));

  const std::string bare =
      dir_.write("bare.safetensors", contents_of(checkpoints("first") + "9/params.safetensors"));
  train("tuned", "steps=1 load_parameters_path=" + bare);
  EXPECT_LT(series("tuned", "learning/loss")[0], losses[0] - 1);
  EXPECT_THAT(
      refusal("misfit", "base_num_decoder_layers=1 head_dim=4 load_parameters_path=" + bare),
      mentions("layers_1", "has no place", "query.kernel"));
}

TEST_F(Resume, ARefusalsCommandKeepsTheOptimizerAndTheStepUnderNewData) {
  const std::string keys = "learning_rate_schedule_steps=10 num_epoch=9 ";
  train("run", keys + "steps=4");
  dir_.write("other.txt", sentences(200));
  int index = 0;
  for (const std::string& change :
       {fmt::format("grain_train_files={0}train.txt,1;{0}other.txt,3", dir_.path()),
        std::string("data_shuffle_seed=4"),
        std::string("max_target_length=64 rope_max_timescale=50000")}) {
    const std::string name = "new" + std::to_string(++index);
    const std::string advice = "load_full_state_path=" + checkpoints("run") + "3";
    EXPECT_THAT(refusal("run", keys + change), HasSubstr("run_name=run-4 " + advice));
    // With no step to take, it saves the state that it was given.
    const std::string carried = fmt::format("{}{} {} steps=", keys, change, advice);
    train(name, carried + "4");
    for (const std::string file : {"3/params.safetensors", "3/optimizer.safetensors"})
      EXPECT_TRUE(contents_of(checkpoints(name) + file) == contents_of(checkpoints("run") + file));
    for (const char* steps : {"6", "8"}) train(name, carried + steps);
    train(name + "-whole", carried + "8");
    EXPECT_THAT(series(name, "step"), ElementsAre(4, 5, 6, 7));
    expect_same_runs(name, name + "-whole", 7);
  }
  EXPECT_THAT(refusal("sgd", "opt_type=sgd load_full_state_path=" + dir_.path("run")),
              mentions("opt_type was adamw", "load_parameters_path="));
}

TEST_F(Resume, MaxTextsCheckpointGoesOnInTheDataFromItsStep) {
  SKIP_WITHOUT_REFERENCE("orbax");
  const std::string theirs = reference_path("orbax/llama2-scanned/");
  std::string rows;  // A batch's count of tokens tells which of them it has.
  for (int row = 0; row < 400; ++row)
    rows += dump_json({{"text", std::vector<int>(2 + row * row % 61, 7)}}) + '\n';
  const std::string keys = fmt::format(
      "train {}config.yml grain_train_files={} tokenize_train_data=false add_bos=false "
      "add_eos=false "
      "packing=false enable_checkpointing=false steps=13 per_device_batch_size=4 ",
      theirs, dir_.write("ids.jsonl", rows));
  int index = 0;
  for (const std::string variant : {"gradient_accumulation_steps=2",
                                    "enable_rampup_batch_size=true per_device_batch_size_start=1 "
                                    "per_device_batch_size_increment=1 global_rampup_samples=12"}) {
    const auto tokens = [&](const std::string& more) {
      const std::string name = std::to_string(++index);
      const Outcome outcome =
          run_weft(keys + variant + more + " metrics_file=" + dir_.path(name + ".jsonl"));
      EXPECT_EQ(outcome.status, 0) << outcome.err;
      return series(name, "learning/total_weights");
    };
    const std::vector<double> whole = tokens("");
    ASSERT_EQ(whole.size(), 13);
    EXPECT_EQ(tokens(" load_full_state_path=" + theirs),
              std::vector(whole.begin() + 10, whole.end()));
  }
}

// tests/fixtures/README.md says how the fixture was made. It must open in every later release.
TEST_F(Resume, AVersion1CheckpointGoesOnAsItDidThen) {
  const std::string fixture = source_path("tests/fixtures/checkpoint-v1/");
  const Outcome outcome =
      run_weft("train", {fixture + "run.yml", "grain_train_files=" + fixture + "train.txt",
                         "load_full_state_path=" + fixture + "2", "enable_checkpointing=false",
                         "metrics_file=" + dir_.path("run.jsonl")});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const std::vector<double> then = parse_json(contents_of(fixture + "later-losses.json"));
  EXPECT_THAT(series("run", "learning/loss"),
              ::testing::Pointwise(::testing::DoubleNear(1e-4), then));
}

// It holds places in a shuffled mixture of three formats, and a bundled Hugging Face tokenizer.
TEST_F(Resume, AStreamedRunOfVersionOneGoesOnAsItDid) {
  const std::string saved = source_path("tests/fixtures/checkpoint-v1-streamed/");
  const Outcome outcome = run_weft(
      "train",
      {saved + "run.yml",
       fmt::format("grain_train_files={0}a.parquet,2;{0}a.tfrecord.gz,1;{0}blocks.array_record,1",
                   fixture("records/")),
       "load_full_state_path=" + saved + "2", "enable_checkpointing=false",
       "metrics_file=" + dir_.path("run.jsonl")});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const std::vector<double> then = read_json(saved + "later-losses.json");
  EXPECT_THAT(series("run", "learning/loss"),
              ::testing::Pointwise(::testing::DoubleNear(1e-4), then));
}

}  // namespace
}  // namespace weft::testing
