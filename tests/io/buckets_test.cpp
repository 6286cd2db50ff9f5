// gs:// and s3://, against emulators.
#include <csignal>

#include "support/services.h"
#include "support/stores.h"
#include "support/text_run.h"
#include "support/variables.h"
#include "weft/checkpoint/reader.h"
#include "weft/io/file.h"

namespace weft::testing {
namespace {

class Buckets : public TextRun, public ::testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_SERVICES(services_);
    TextRun::SetUp();
    root_ = fmt::format("{}://bucket/{}/", GetParam(), base_name(parent_of(dir_.path())));
  }

  Services* services_ = nullptr;
  std::string root_;
};

TEST_P(Buckets, FilesSurviveEveryKindOfFault) {
  services_->fail_every(3);
  std::string large(40 << 20, '\0');
  for (size_t i = 0; i < large.size(); i += 997) large[i] = static_cast<char>(i / 997);
  write_file(root_ + "deep/er/large.bin", large);
  for (const char* name : {"a b+ü.txt", "c.txt", "deep/d.txt"}) write_file(root_ + name, name);
  write_file(root_ + "empty", "");
  File::create(root_ + "never").write("unfinished");

  EXPECT_TRUE(read_file(root_ + "deep/er/large.bin", 1 << 30) == large);
  EXPECT_EQ(File::open(root_ + "a b+ü.txt").read_at(2, 4), "b+ü");
  EXPECT_EQ(read_file(root_ + "empty", 10), "");
  EXPECT_THAT(list_directory(root_), ElementsAre("a b+ü.txt", "c.txt", "deep", "empty"));
  EXPECT_THAT(glob_files(root_ + "{c,e}*"), ElementsAre(root_ + "c.txt", root_ + "empty"));
  EXPECT_EQ(glob_files(root_ + "**/*.txt").size(), 3);
  EXPECT_TRUE(is_directory(root_ + "deep") && !is_file(root_ + "deep") &&
              !path_exists(root_ + "dee"));
  remove_tree(root_ + "deep");
  EXPECT_THAT(error_of([&] { File::open(root_ + "deep/d.txt"); }), HasSubstr("no such file"));
  EXPECT_THAT(services_->take_log(), mentions(" 429", " 503", " cut", " short"));
}

TEST_P(Buckets, ARunThereEqualsALocalOneThroughFaultsAndAResume) {
  copy_file(fixture("records/a.parquet"), dir_.path("a.parquet"));
  const auto keys = [](const std::string& folder) {
    return fmt::format(
        "grain_train_files={0}*.parquet grain_eval_files={0}train.txt "
        "tokenizer_path={0}tokenizer.model "
        "eval_interval=5 eval_steps=1 num_epoch=9 learning_rate_schedule_steps=10 ",
        folder);
  };
  copy_tree(dir_.path(), root_);
  train("local", keys(dir_.path()));
  services_->fail_every(7);
  const std::string remote =
      keys(root_) +
      fmt::format(
          "base_output_directory={0} metrics_file={0}all.jsonl gcs_metrics=true log_period=4 "
          "save_config_to_gcs=true "
          "hf_access_token=hf_secret checkpoint_period=3 max_num_checkpoints_to_keep=2 ",
          root_);
  train("run", remote + "steps=6");
  write_file(root_ + "run/checkpoints/8/params.safetensors", "left by a job that was killed");
  EXPECT_THAT(train("run", remote).err, HasSubstr("resuming at step 6"));
  ASSERT_EQ(run_weft(fmt::format("convert {0}run {0}hf --to hf", root_)).status, 0);

  services_->fail_every(1000000);
  copy_file(root_ + "all.jsonl", dir_.path("run.jsonl"));
  EXPECT_EQ(series("run", "learning/loss"), series("local", "learning/loss"));
  EXPECT_EQ(series("run", "eval/avg_loss"), series("local", "eval/avg_loss"));
  EXPECT_THAT(list_directory(root_ + "run/checkpoints"), ElementsAre(".lock", "6", "9"));
  EXPECT_THAT(list_directory(root_ + "run/metrics"),
              ElementsAre("metrics_step_000000_to_step_000003.txt",
                          "metrics_step_000004_to_step_000005.txt",
                          "metrics_step_000006_to_step_000007.txt",
                          "metrics_step_000008_to_step_000009.txt"));
  EXPECT_THAT(contents_of(root_ + "run/config.yml"), Not(HasSubstr("hf_secret")));
  EXPECT_EQ(config_of(root_ + "run/config.yml").integer("log_period"), 4);
  EXPECT_EQ(Checkpoint(root_ + "hf").kind(), Checkpoint::Kind::kHuggingFace);
}

TEST_P(Buckets, ALostUploadStartsAgain) {
  std::string large((16 << 20) + 5, '\0');
  for (size_t i = 0; i < large.size(); i += 997) large[i] = static_cast<char>(i / 997);
  services_->order("faults?lose=404");
  copy_file(dir_.write("large.bin", large), root_ + "large.bin");
  EXPECT_TRUE(read_file(root_ + "large.bin", 1 << 30) == large);

  services_->order("faults?lose=410&times=9");
  EXPECT_THAT(error_of([&] { write_file(root_ + "never", "text"); }),
              mentions(root_ + "never", "4 earlier uploads"));
  EXPECT_FALSE(is_file(root_ + "never"));
}

TEST_P(Buckets, AReaderNeverMixesTwoVersions) {
  write_file(root_ + "file", "first");
  const File file = File::open(root_ + "file");
  EXPECT_EQ(file.read_at(0, 2), "fi");
  write_file(root_ + "file", "other");
  services_->take_log();
  const std::string error = error_of([&] { file.read_at(2, 3); });
  // The emulator of Cloud Storage keeps no generations.
  EXPECT_THAT(GetParam() == "gs" ? services_->take_log() : error,
              HasSubstr(GetParam() == "gs" ? "&generation=" : "it was replaced"));
}

TEST_P(Buckets, OneThatCannotBeWrittenFailsBeforeTheFirstStep) {
  services_->deny_writes_to("locked");
  const std::string missing = GetParam() + "://no-such-bucket/x";
  for (const std::string& keys :
       {"base_output_directory=" + root_ + "locked", "base_output_directory=" + missing,
        "metrics_file=" + root_ + "locked",
        "enable_checkpointing=false gcs_metrics=true base_output_directory=" + root_ + "locked"}) {
    const Outcome outcome = run_weft(command("run", keys));
    EXPECT_EQ(outcome.status, 1) << keys;
    EXPECT_EQ(outcome.out, "") << keys;
    EXPECT_THAT(outcome.err, mentions("error: cannot", GetParam() + "://")) << keys;
  }
}

TEST_P(Buckets, AStepCountsOnlyOnceItsManifestIsThere) {
  services_->deny_writes_to("checkpoints/4/manifest.json");
  const Outcome outcome = run_weft(command(
      "run", "checkpoint_period=2 max_num_checkpoints_to_keep=1 base_output_directory=" + root_));
  EXPECT_THAT(outcome.err, HasSubstr("step 4 was not saved"));
  EXPECT_THAT(saved_steps(root_ + "run/checkpoints"), ElementsAre(2));
}

TEST_P(Buckets, ALiveJobKeepsItsRunAndADeadOnesClaimExpires) {
  const std::string keys = "dataset_type=synthetic base_output_directory=" + root_ + " steps=";
  const Strings brief = {"WEFT_CLAIM_SECONDS=2"};
  const std::string checkpoints = root_ + "run/checkpoints/";
  const auto second = [&] {
    return run_weft(command("run", keys + "1 metrics_file="), {}, "", brief);
  };
  Weft first(command("run", keys + "1000000"), {}, "", brief);
  first.await("saved the checkpoint");
  const Outcome refused = second();
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.err, HasSubstr("another job is using"));

  // One that only seemed dead notices, and saves beside the run.
  first.signal(SIGSTOP);
  const Outcome after_expiry = second();
  EXPECT_EQ(after_expiry.status, 0) << after_expiry.err;
  first.signal(SIGCONT);
  EXPECT_THAT(first.finish().err, mentions("another job has taken over", root_ + "run-rescued-"));
  EXPECT_THAT(saved_steps(checkpoints), ElementsAre(0));

  for (const int signal : {SIGTERM, SIGKILL}) {
    Weft job(command("run", keys + "1000000"));
    EXPECT_THAT(job.await("completed step"), Not(HasSubstr("is claimed")));
    job.signal(signal);
    job.finish();
  }
  EXPECT_THAT(second().err, ::testing::AllOf(HasSubstr("resuming"), Not(HasSubstr("is claimed"))));
}

TEST_P(Buckets, PruningKeepsAnAdaptersBaseAndTheUsersFiles) {
  const std::string keys =
      "max_num_checkpoints_to_keep=1 checkpoint_period=2 base_output_directory=" + root_;
  train("base", keys + " steps=2");
  train("tuned", fmt::format("steps=1 lora.enable_lora=true lora.lora_rank=2 lora.lora_alpha=2 "
                             "load_parameters_path={}base",
                             root_));
  write_file(root_ + "base/checkpoints/2/notes.txt", "mine");
  write_file(root_ + "base/checkpoints/7/params-best.safetensors", "mine");
  train("base", keys + " steps=5");
  EXPECT_THAT(saved_steps(root_ + "base/checkpoints"), ElementsAre(1, 4));
  EXPECT_THAT(list_directory(root_ + "base/checkpoints/2"), ElementsAre("notes.txt"));
  EXPECT_TRUE(is_file(root_ + "base/checkpoints/7/params-best.safetensors"));
  EXPECT_EQ(run_weft("decode load_parameters_path=" + dir_.path("tuned")).status, 0);
}

TEST_P(Buckets, RanksSaveThereAndMaxTextsCheckpointLoadsFromThere) {
  copy_tree(fixture("orbax"), root_ + "maxtext/3/items");
  EXPECT_THAT(saved_steps(root_ + "maxtext"), ElementsAre());
  write_file(root_ + "maxtext/3/commit_success.txt", "");
  std::vector<float> value(1);
  Checkpoint(root_ + "maxtext").store().read("token_embedder.embedding", {{2, 3}, {1, 1}}, value);
  EXPECT_EQ(value[0], 15);

  const std::string keys = " learning_rate_schedule_steps=10 base_output_directory=" + root_;
  ASSERT_EQ(run_weft(mpirun(2) + command("run", "steps=5 per_device_batch_size=1" + keys)).status,
            0);
  train("run", keys);
  train("local");
  expect_close_runs("run", "local");
}

INSTANTIATE_TEST_SUITE_P(On, Buckets, ::testing::Values("gs", "s3"));

using SplitFiles = TextRun;

// Under this limit, some tensors share a file, and the embedding takes several.
TEST_F(SplitFiles, HoldTheSameRunAndArePrunedAsOthersAre) {
  constexpr int64_t kLimit = 12'000;
  const std::string keys = "learning_rate_schedule_steps=10 max_num_checkpoints_to_keep=1 steps=";
  train("whole", keys + "4");
  {
    const ScopedVariables limit({fmt::format("WEFT_MAX_FILE_BYTES={}", kLimit)});
    train("split", keys + "2 async_checkpointing=false");
    EXPECT_THAT(train("split", keys + "4").err, HasSubstr("resuming at step 2"));
    ASSERT_EQ(run_weft(fmt::format("convert {0}whole {0}converted --to weft", dir_.path())).status,
              0);
  }
  EXPECT_EQ(series("split", "learning/loss"), series("whole", "learning/loss"));
  EXPECT_THAT(list_directory(checkpoints("split")), ElementsAre(".lock", "3"));
  const Checkpoint whole(dir_.path("whole"));
  for (const std::string& folder : {checkpoints("split") + "3", dir_.path("converted")}) {
    for (const FileEntry& file : files_under(folder)) {
      if (file.path.ends_with(".safetensors")) EXPECT_LE(file.size, kLimit) << file.path;
    }
    const Checkpoint parts(folder);
    EXPECT_GT(parts.manifest()->tensors.at("token_embedder.embedding").chunks.size(), 1);
    for (const NamedShape& tensor : parts.store().tensors)
      EXPECT_EQ(read_whole(parts.store(), tensor), read_whole(whole.store(), tensor))
          << tensor.name;
  }
  EXPECT_THAT(run_weft(command("bad"), {}, "", {"WEFT_MAX_FILE_BYTES=1G"}).err,
              HasSubstr("WEFT_MAX_FILE_BYTES"));
}

// A reported MaxText command, with a smaller model and batch, and no profiler.
TEST(Bucket, AReportedCommandTrainsOnC4AndResumes) {
  SKIP_WITHOUT_REFERENCE("../data/c4");
  Services* services = nullptr;
  SKIP_WITHOUT_SERVICES(services);
  const TempDir dir;
  copy_tree(reference_path("../data/c4/tfds"), "gs://bucket/data");
  dir.write("assets/tokenizer_llama3.tiktoken",
            contents_of(reference_path("../data/tokenizers/tokenizer_llama3.tiktoken")));
  for (const int reuses : {1, 0}) {
    const std::string command = fmt::format(
        "train MaxText/configs/base.yml model_name=llama3.1-8b "
        "base_output_directory=gs://bucket/out "
        "dataset_path=gs://bucket/data run_name=reuse{0} "
        "tokenizer_path=assets/tokenizer_llama3.tiktoken "
        "max_target_length=16 per_device_batch_size=1 remat_policy=full steps=35 "
        "enable_checkpointing=true "
        "checkpoint_period=30 use_iota_embed=true gcs_metrics=true dataset_type=tfds "
        "reuse_example_batch={0} "
        "attention=flash sa_block_q=2048 sa_block_q_dkv=2048 sa_block_q_dq=2048 "
        "ici_data_parallelism=1 "
        "ici_pipeline_parallelism=4 ici_fsdp_parallelism=1 ici_fsdp_transpose_parallelism=1 "
        "ici_sequence_parallelism=1 "
        "ici_tensor_parallelism=2 ici_tensor_sequence_parallelism=1 ici_expert_parallelism=1 "
        "ici_autoregressive_parallelism=1 cpu_device_count=8 override_model_config=true "
        "base_emb_dim=8 base_mlp_dim=16 "
        "base_num_decoder_layers=4 base_num_query_heads=4 base_num_kv_heads=2 head_dim=4",
        reuses);
    const std::string run = fmt::format("gs://bucket/out/reuse{}/", reuses);
    const auto losses = [&] {
      const Outcome outcome =
          run_weft(command, {}, "", {"MAXTEXT_ASSETS_ROOT=" + dir.path("assets")});
      EXPECT_EQ(outcome.status, 0) << outcome.err;
      std::vector<double> all;
      for (const std::string& file : glob_files(run + "metrics/*")) {
        for (const Json& line : json_lines(file)) all.push_back(line["learning/loss"]);
      }
      return std::pair(all, outcome.err);
    };
    const std::vector<double> whole = losses().first;
    ASSERT_EQ(whole.size(), 35);
    if (reuses == 1) EXPECT_LT(whole.back(), whole[0]);
    EXPECT_THAT(saved_steps(run + "checkpoints"), ElementsAre(0, 30, 34));
    remove_file(run + "checkpoints/34/manifest.json");
    const auto [resumed, log] = losses();
    EXPECT_THAT(log, HasSubstr("resuming at step 31"));
    EXPECT_EQ(resumed, whole);
  }
}

}  // namespace
}  // namespace weft::testing
