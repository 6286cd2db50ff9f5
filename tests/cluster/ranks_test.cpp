// Jobs of several processes, under mpirun.
#include <csignal>
#include <filesystem>
#include <thread>

#include "support/text_run.h"
#include "weft/checkpoint/reader.h"
#include "weft/cluster/machine_share.h"

namespace weft::testing {
namespace {

constexpr const char* kEndless = " steps=1000000 ";

class Ranks : public TextRun {
 protected:
  // A global batch of 12 rows, with dropout and shuffling.
  std::string launch(int ranks, const std::string& name, const std::string& more = "") const {
    return (ranks > 1 ? mpirun(ranks) : "") +
           command(name,
                   fmt::format("dropout_rate=0.1 num_epoch=100000 "
                               "learning_rate_schedule_steps=1000 per_device_batch_size={} {}",
                               12 / ranks, more));
  }

  Outcome run(int ranks, const std::string& name, const std::string& more = "") const {
    Outcome outcome = run_weft(launch(ranks, name, more));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome;
  }

  // Goes two steps past the newest checkpoint, and compares with a run that was never stopped.
  void expect_nothing_lost(int ranks, const std::string& name) const {
    const int64_t next = saved_steps(checkpoints(name)).back() + 1;
    const std::string steps = "steps=" + std::to_string(next + 2);
    EXPECT_THAT(run(ranks, name, steps).err, HasSubstr("resuming at step " + std::to_string(next)));
    run(ranks, name + "-whole", steps);
    EXPECT_EQ(series(name, "learning/loss"), series(name + "-whole", "learning/loss"));
    EXPECT_EQ(series(name, "learning/param_norm"), series(name + "-whole", "learning/param_norm"));
  }
};

size_t count_of(const std::string& part, const std::string& text) {
  size_t count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

TEST_F(Ranks, TrainAsOneDoesAndLogOnce) {
  const std::string keys =
      "eval_interval=5 eval_steps=2 grain_eval_files=" + dir_.path("train.txt ");
  run(1, "one", keys);
  const Outcome outcome = run(3, "three", keys);
  expect_close_runs("three", "one");
  EXPECT_EQ(count_of("completed step: 9,", outcome.out), 1);
  EXPECT_EQ(count_of("training ", outcome.err), 1);
  run(2, "mixed",
      keys +
          "cpu_device_count=4 per_device_batch_size=1.5 ici_pipeline_parallelism=2 "
          "ici_context_parallelism=2 "
          "context_parallel_strategy=ring ici_tensor_parallelism=2");
  expect_close_runs("mixed", "one");
}

TEST_F(Ranks, FewerRecordsThanRanksAreEachScoredOnce) {
  const std::string ids =
      "tokenize_train_data=false tokenize_eval_data=false add_bos=false add_eos=false "
      "packing=false num_epoch=1 eval_interval=1 warmup_steps_fraction=0 opt_type=sgd ";
  dir_.write("parts/a.txt", "1 2\n3 4\n");
  dir_.write("parts/b.txt", "1 2\n2 3\n3 4\n4 5\n5 6\n6 7\n7 8\n8 9\n9 1\n2 2\n");
  for (const std::string records : {"1 2 3\n4 5\n6 7 8 9\n", "1 2 3\n"}) {
    const std::string name = std::to_string(records.size());
    const std::string keys = ids + "grain_train_files=" + dir_.path("parts/* grain_eval_files=") +
                             dir_.write("eval.txt", records);
    run(1, "one" + name, keys + " eval_per_device_batch_size=2");
    run(2, "two" + name, keys + " eval_per_device_batch_size=1");
    expect_close_runs("two" + name, "one" + name);
    EXPECT_THAT(series("two" + name, "learning/total_weights"), ElementsAre(12));
    EXPECT_THAT(series("two" + name, "eval/total_weights"),
                ElementsAre(records.size() > 6 ? 6 : 2));
  }
}

TEST_F(Ranks, ARunSavedOnFourResumesOnThreeAndOnOne) {
  run(1, "whole");
  run(4, "four", "steps=4");
  const auto bytes = [&](const std::string& file) {
    return static_cast<double>(std::filesystem::file_size(dir_.path(file)));
  };
  EXPECT_LT(bytes("four/checkpoints/3/params-00002.safetensors"),
            0.3 * bytes("whole/checkpoints/9/params.safetensors"));
  for (const int ranks : {3, 1}) {
    const std::string name = "on" + std::to_string(ranks);
    dir_.write(name + ".jsonl", contents_of(dir_.path("four.jsonl")));
    run(ranks, name, "load_full_state_path=" + dir_.path("four"));
    expect_close_runs(name, "whole");
  }
  run(3, "four",
      "steps=7 ici_fsdp_parallelism=1 ici_data_parallelism=3 shard_optimizer_over_data=true");
  run(2, "four", "ici_pipeline_parallelism=2");
  expect_close_runs("four", "whole");
  EXPECT_EQ(run_weft("decode load_parameters_path=" + dir_.path("four")).status, 0);
}

TEST_F(Ranks, OneKilledMidStepLosesOnlyUnsavedSteps) {
  Weft job(launch(2, "run", std::string(kEndless) + "checkpoint_period=20"));
  job.await("checkpoints/20");
  job.signal_rank(1, SIGKILL);
  const Outcome outcome = job.finish();
  EXPECT_NE(outcome.status, 0);
  EXPECT_THAT(outcome.out + outcome.err, HasSubstr("rank 1"));
  EXPECT_GE(saved_steps(checkpoints("run")).back(), 20);
  expect_nothing_lost(2, "run");
}

TEST_F(Ranks, OneKilledMidSaveLeavesTheCheckpointBefore) {
  for (const int victim : {0, 1}) {
    const std::string name = "victim" + std::to_string(victim);
    Weft job(launch(2, name,
                    std::string(kEndless) + "checkpoint_period=1 max_num_checkpoints_to_keep=1"));
    job.await("checkpoints/2");
    // Freezes the victim again and again, until that is while a save is unfinished.
    const auto is_saving = [&] {
      const Strings names = list_directory(checkpoints(name));
      return std::any_of(names.begin(), names.end(), [](const std::string& entry) {
        return entry.ends_with(".partial") && entry[0] != '-';
      });
    };
    while (true) {
      job.signal_rank(victim, SIGSTOP);
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      if (is_saving()) break;
      job.signal_rank(victim, SIGCONT);
      std::this_thread::sleep_for(std::chrono::milliseconds(3));
    }
    job.signal_rank(victim, SIGKILL);
    EXPECT_NE(job.finish().status, 0);
    expect_nothing_lost(2, name);
  }
}

TEST_F(Ranks, OneThatStallsIsNamed) {
  Weft job(launch(3, "run", std::string(kEndless) + "rank_timeout_seconds=4"));
  job.await("completed step: 2,");
  job.signal_rank(2, SIGSTOP);
  const Outcome outcome = job.finish();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(count_of("rank 2 died or stalled (rank_timeout_seconds=4)", outcome.err), 1)
      << outcome.err;
}

TEST_F(Ranks, ASignalToOneSavesAll) {
  Weft job(launch(2, "run", kEndless));
  job.await("completed step: 2,");
  job.signal_rank(1, SIGTERM);
  EXPECT_EQ(job.finish().status, 128 + SIGTERM);
  EXPECT_EQ(saved_steps(checkpoints("run")).back() + 1, series("run", "step").size());
  expect_nothing_lost(2, "run");
}

TEST_F(Ranks, ThatDifferAreRefusedByKey) {
  const Outcome differing = run_weft(launch(2, "run", "adam_b1=0.9%r"));
  EXPECT_EQ(differing.status, 1);
  EXPECT_EQ(count_of("adam_b1 is 0.9 on rank 0 and 0.91 on rank 1", differing.err), 1)
      << differing.err;
  EXPECT_THAT(run_weft(launch(2, "run", "base_num_decoder_layers=%r")).err,
              mentions("on rank 0", "base_num_decoder_layers must be"));
}

TEST_F(Ranks, BadDataOnOneSavesAndFailsAll) {
  Weft job(launch(2, "run", std::string(kEndless) + "save_checkpoint_on_start=false"));
  job.await("completed step: 1,");
  std::filesystem::remove(dir_.path("train.txt"));
  const Outcome outcome = job.finish();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(count_of("cannot open", outcome.err), 1) << outcome.err;
  EXPECT_THAT(saved_steps(checkpoints("run")), ElementsAre(std::ssize(series("run", "step")) - 1));
}

TEST_F(Ranks, ARestartTakesTheNewestThatEveryRankHas) {
  const std::string keys =
      "enable_emergency_checkpoint=true local_checkpoint_period=2 checkpoint_period=5 "
      "save_checkpoint_on_completion=false local_checkpoint_directory=" +
      dir_.path("disk%r ");
  run(2, "whole", "steps=12");
  run(2, "run", keys + "steps=7");
  // Rank 1 commits step 8 while rank 0 still has only step 6.
  std::filesystem::copy(dir_.path("disk0"), dir_.path("old0"),
                        std::filesystem::copy_options::recursive);
  std::filesystem::copy(dir_.path("disk1"), dir_.path("old1"),
                        std::filesystem::copy_options::recursive);
  EXPECT_THAT(run(2, "run", keys + "steps=9").err,
              mentions("resuming at step 7", "disk0/run/rank-0/6"));
  remove_tree(dir_.path("disk0"));
  std::filesystem::rename(dir_.path("old0"), dir_.path("disk0"));
  std::filesystem::rename(dir_.path("old1/run/rank-1/6"), dir_.path("disk1/run/rank-1/6"));
  EXPECT_THAT(run(2, "run", keys + "steps=10").err,
              mentions("step 8 is not complete", "resuming at step 7"));

  remove_tree(dir_.path("disk1"));
  EXPECT_THAT(run(2, "run", keys + "steps=12").err,
              mentions("resuming at step 6", "checkpoints/5"));
  EXPECT_EQ(series("run", "learning/loss"), series("whole", "learning/loss"));
}

TEST(MachineShare, RanksDivideTheCoresThatTheyShare) {
  const std::set<int> all = {0, 1, 2, 3, 4, 5};
  const MachineShare unbound = share_of({{"a", all, 6}, {"a", all, 6}, {"b", all, 6}}, 1);
  EXPECT_EQ(std::tuple(unbound.ranks, unbound.threads, unbound.idle_cores), std::tuple(2, 3, 0));
  const MachineShare bound = share_of({{"a", {0}, 6}, {"a", {1}, 6}}, 0);
  EXPECT_EQ(std::tuple(bound.ranks, bound.threads, bound.idle_cores), std::tuple(2, 1, 4));
  EXPECT_EQ(std::pair(unbound.turn, unbound.rivals), std::pair(1, 2));
  EXPECT_EQ(std::pair(bound.turn, bound.rivals), std::pair(0, 1));
}

}  // namespace
}  // namespace weft::testing
