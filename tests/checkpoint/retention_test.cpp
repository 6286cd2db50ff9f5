// What saving and pruning keep, and what they never touch.
#include <condition_variable>
#include <csignal>
#include <filesystem>
#include <mutex>

#include "support/text_run.h"
#include "weft/checkpoint/fingerprint.h"
#include "weft/checkpoint/writer.h"

namespace weft::testing {
namespace {

class Keeping : public TextRun {
 protected:
  static constexpr const char* kAlways =
      " checkpoint_period_minutes=1e-9 async_checkpointing=false ";
  static constexpr const char* kAdapt =
      " steps=1 lora.enable_lora=true lora.lora_rank=2 lora.lora_alpha=2 load_parameters_path=";

  std::string decoded(const std::string& name) const {
    const Outcome outcome =
        run_weft("decode return_log_prob=true load_parameters_path=" + dir_.path(name));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  }
};

TEST_F(Keeping, ASaveByTheClockLastsUntilTheNextAndPushesOutNoOther) {
  const std::string keys = kAlways + std::string("checkpoint_period=3 ");
  const std::string cut = keys + "save_checkpoint_on_completion=false steps=9 ";
  EXPECT_THAT(train("all", cut).err, HasSubstr("checkpoints/7"));
  EXPECT_THAT(saved_steps(checkpoints("all")), ElementsAre(0, 3, 6, 8));
  train("two", cut + "max_num_checkpoints_to_keep=2");
  EXPECT_THAT(saved_steps(checkpoints("two")), ElementsAre(3, 6, 8));

  // A run's end stays, though the clock saved it first.
  train("all", keys + "steps=11");
  train("all", keys + "steps=12");
  EXPECT_THAT(saved_steps(checkpoints("all")), ElementsAre(0, 3, 6, 9, 10, 11));
  train("never", "checkpoint_period_minutes=0 save_checkpoint_on_completion=false");
  EXPECT_THAT(saved_steps(checkpoints("never")), ElementsAre(0));
}

TEST_F(Keeping, ASaveByTheClockStaysOnceARunHasStartedFromIt) {
  const std::string keys = kAlways + std::string("save_checkpoint_on_completion=false steps=");
  train("base", keys + "3");
  train("branch", "steps=1 load_parameters_path=" + dir_.path("base"));
  train("base", keys + "5");
  train("tuned", kAdapt + dir_.path("base"));
  const std::string before = decoded("tuned");
  train("base", keys + "8");
  EXPECT_THAT(saved_steps(checkpoints("base")), ElementsAre(0, 2, 4, 7));
  EXPECT_EQ(decoded("tuned"), before);
}

TEST_F(Keeping, AnAdaptersBaseOutlastsPruningEvenWithoutItsPin) {
  const std::string keys = "checkpoint_period=1 max_num_checkpoints_to_keep=2 steps=";
  train("base", keys + "2");
  train("unpinned", kAdapt + checkpoints("base") + "0");
  remove_file(glob_files(checkpoints("base") + "0/needed-by-*").at(0));  // As in earlier releases.
  train("far", kAdapt + dir_.path("base") + " base_output_directory=" + dir_.path("away"));
  const Strings before = {decoded("unpinned"), decoded("away/far")};
  train("base", keys + "6");
  EXPECT_THAT(saved_steps(checkpoints("base")), ElementsAre(0, 1, 4, 5));
  EXPECT_THAT(before, ElementsAre(decoded("unpinned"), decoded("away/far")));
  EXPECT_THAT(train("far", kAdapt + dir_.path("base") +
                               " steps=2 base_output_directory=" + dir_.path("away"))
                  .err,
              HasSubstr("resuming at step 1"));
}

TEST_F(Keeping, ABaseThatCannotBePinnedIsCopied) {
  if (run_program({"unshare", "--mount", "--map-root-user", "true"}).status != 0)
    GTEST_SKIP() << "needs the right to make a mount namespace";
  train("base", "steps=2");
  const std::string script = dir_.write(
      "read-only",
      fmt::format("mount --bind -o ro {0} {0} || exit 77\nexec \"$@\"\n", dir_.path("base")));
  const Outcome outcome =
      run_weft(fmt::format("unshare --mount --map-root-user sh {} WEFT {}", script,
                           command("tuned", kAdapt + dir_.path("base"))));
  if (outcome.status == 77) GTEST_SKIP() << "needs the right to mount";
  const std::string before = decoded("tuned");
  remove_tree(dir_.path("base"));
  EXPECT_EQ(decoded("tuned"), before);
}

TEST_F(Keeping, NoFileOfTheUsersIsLostOrTakenForACheckpoint) {
  const std::string keys = "checkpoint_period=1 max_num_checkpoints_to_keep=1 steps=";
  train("other", "steps=1");
  train("run", keys + "2");
  const Strings files = {"1/eval.json", "3/notes.txt",         "2024/photo.png",
                         "99",          "7.partial/draft.txt", "8.partial"};
  for (const std::string& file : files) dir_.write("run/checkpoints/" + file, "mine");
  dir_.write("run/checkpoints/4", "in the way");
  std::filesystem::create_directory_symlink(checkpoints("other") + "0", checkpoints("run") + "0");

  EXPECT_THAT(train("run", keys + "6").err, HasSubstr("resuming at step 2"));
  EXPECT_THAT(saved_steps(checkpoints("run")), ElementsAre(0, 5));
  for (const std::string& file : files) EXPECT_EQ(contents_of(checkpoints("run") + file), "mine");
  EXPECT_THAT(list_directory(checkpoints("run") + "3"), ElementsAre("notes.txt"));
  EXPECT_EQ(contents_of(glob_files(checkpoints("run") + "4-moved-*").at(0)), "in the way");
  EXPECT_THAT(decoded("other"), HasSubstr("Input"));
}

TEST_F(Keeping, TheCheckpointThatARunsKeysNameStays) {
  const std::string keys = "checkpoint_period=1 max_num_checkpoints_to_keep=1 num_epoch=9 ";
  train("run", keys + "steps=3");
  for (const char* steps : {"5", "7"}) {
    train("run", fmt::format("{}data_shuffle_seed=5 load_full_state_path={}2 steps={}", keys,
                             checkpoints("run"), steps));
  }
  EXPECT_THAT(saved_steps(checkpoints("run")), ElementsAre(2, 6));
}

TEST_F(Keeping, ARunOfTheSameNameElsewhereHasItsOwnLocalCheckpoints) {
  for (const bool is_of_earlier_release : {false, true}) {
    const std::string name = is_of_earlier_release ? "old" : "new";
    const auto in = [&](const char* folder, int steps) {
      return train(name,
                   fmt::format("enable_emergency_checkpoint=true local_checkpoint_period=1 "
                               "save_checkpoint_on_start=false save_checkpoint_on_completion=false "
                               "local_checkpoint_directory={0}local metrics_file= "
                               "base_output_directory={0}{1} steps={2}",
                               dir_.path(), folder, steps))
          .err;
    };
    in("a", 5);
    if (is_of_earlier_release) remove_file(dir_.path("local/old/rank-0/.run"));
    EXPECT_THAT(in("b", 2), Not(HasSubstr("resuming")));
    EXPECT_THAT(in("a/", 6), HasSubstr("resuming at step 5"));
    EXPECT_THAT(in("b", 3), HasSubstr("resuming at step 2"));
  }
}

TEST_F(Keeping, RanksFollowTheirStartAndTheirFolderWhenEachMoves) {
  train("base", "steps=1");
  const std::string keys = "per_device_batch_size=1 num_epoch=100000 load_parameters_path=";
  ASSERT_EQ(run_weft(mpirun(2) + command("run", "steps=2 " + keys + dir_.path("base"))).status, 0);
  std::filesystem::rename(dir_.path("base"), dir_.path("start"));
  Weft job(mpirun(2) + command("run", "steps=1000000 " + keys + dir_.path("start")));
  job.await("completed step: 3,");
  std::filesystem::rename(dir_.path("run"), dir_.path("moved"));
  const Outcome outcome = job.finish();
  EXPECT_NE(outcome.status, 0);
  EXPECT_THAT(outcome.out + outcome.err, HasSubstr("is saved at " + checkpoints("moved")));
  const Manifest saved = *Checkpoint(dir_.path("moved")).manifest();
  EXPECT_EQ(saved.step, series("run", "step").back());
  EXPECT_EQ(saved.starts.at("load_parameters_path").checksum,
            describe_base(Checkpoint(dir_.path("start"))).checksum);
}

TEST_F(Keeping, TheWriterRefusesATensorThatItsPiecesDoNotCover) {
  const Box whole = {{0, 0}, {4, 3}};
  const Piece top = {0, 0, {{0, 0}, {2, 3}}, true};
  const Piece bottom = {1, 0, {{2, 0}, {3, 3}}, true};  // With a row of padding.
  const auto open = [&](const std::vector<Piece>& pieces) {
    const CheckpointWriter writer({checkpoints("run"), {std::nullopt, {}, ""}, false},
                                  {{{"w", whole, "w", pieces}}}, Processes::alone());
  };
  EXPECT_THAT(error_of([&] { open({top}); }), HasSubstr("6 of the 12 values of w"));
  EXPECT_THAT(error_of([&] { open({top, top}); }), HasSubstr("6 of the 12 values of w"));
  EXPECT_NO_THROW(open({top, bottom}));
}

// Two floats on each device. A download ends only when `together` have begun, or after a long wait.
class DistantBuffer final : public Buffer {
 public:
  explicit DistantBuffer(int together)
      : Buffer({DType::kFloat32, {Axis{"a"}(2)}}), together_(together) {}

  void write(int /*device*/, int64_t /*offset*/, std::span<const std::byte> /*bytes*/) override {}
  void read(int /*device*/, int64_t /*offset*/, std::span<std::byte> /*bytes*/) const override {
    ADD_FAILURE() << "a read that waits for its own download";
  }
  Promise read_later(int device) const override {
    const std::scoped_lock lock(mutex_);
    downloaded.push_back(device);
    begun_.notify_all();
    return [this, device] {
      std::unique_lock waiting(mutex_);
      EXPECT_TRUE(begun_.wait_for(waiting, std::chrono::seconds(20),
                                  [&] { return std::ssize(downloaded) >= together_; }));
      const std::array pair = {first + static_cast<float>(device), -static_cast<float>(device)};
      const auto bytes = std::as_bytes(std::span(pair));
      return std::vector(bytes.begin(), bytes.end());
    };
  }

  float first = 10;
  mutable std::vector<int> downloaded;

 private:
  int together_;
  mutable std::mutex mutex_;
  mutable std::condition_variable begun_;
};

TEST_F(Keeping, ASaveInTheBackgroundDownloadsOneCopyOfEachPartAndSeveralAtOnce) {
  // Devices 0 and 1 hold a column each, and 2 holds the second again.
  const std::vector<Piece> pieces = {{0, 0, {{0, 0}, {2, 1}}, true},
                                     {1, 0, {{0, 1}, {2, 1}}, true},
                                     {2, 0, {{0, 1}, {2, 1}}, false}};
  for (const bool is_local : {false, true}) {
    const std::string folder = checkpoints(is_local ? "local" : "shared");
    Buffers buffers;
    auto& buffer =
        dynamic_cast<DistantBuffer&>(*(buffers["w"] = std::make_unique<DistantBuffer>(2)));
    CheckpointWriter writer({folder, {std::nullopt, {}, ""}, true, is_local},
                            {{{"w", {{0, 0}, {2, 2}}, "w", pieces}}}, Processes::alone());
    writer.save({}, buffers);
    buffer.first = 99;
    writer.wait();
    EXPECT_THAT(buffer.downloaded, ::testing::UnorderedElementsAre(0, 1));
    const std::array<float, 4> rows = {10, 11, -0.0F, -1};
    EXPECT_THAT(
        contents_of(glob_files(folder + "0/param*.safetensors").at(0)),
        ::testing::EndsWith(std::string(reinterpret_cast<const char*>(rows.data()), sizeof rows)));
  }
}

TEST_F(Keeping, AConversionThatIsStoppedLeavesNothingInTheWay) {
  train("run", "steps=1 vocab_size=1000");
  make_directories(dir_.path("existing"));
  const Strings before = list_directory(dir_.path());
  for (const std::string name : {"fresh", "existing"}) {
    const std::string convert =
        fmt::format("convert {0}run {0}{1} --quantize int4 ", dir_.path(), name);
    const std::string written = dir_.path(name + (name == "fresh" ? ".partial" : ""));
    for (const int signal : {SIGTERM, SIGINT, SIGKILL}) {
      Weft job(convert + "--calibration-tokens 4096");
      job.await("decoding on");
      job.signal(signal);
      EXPECT_EQ(job.finish().status, signal == SIGKILL ? -signal : 128 + signal);
      EXPECT_EQ(list_directory(written).empty(), signal != SIGKILL);
      if (signal != SIGKILL) EXPECT_EQ(list_directory(dir_.path()), before);
    }
    const std::string note = written + "/notes.txt";
    write_file(note, "mine");
    EXPECT_THAT(run_weft(convert).err, HasSubstr("not an empty folder"));
    remove_file(note);
    EXPECT_EQ(run_weft(convert + "--calibration-tokens 0").status, 0);
    EXPECT_THAT(list_directory(dir_.path(name)),
                ElementsAre("manifest.json", "params.safetensors", "tokenizer.model"));
    remove_tree(dir_.path(name));
    make_directories(dir_.path("existing"));
    EXPECT_EQ(list_directory(dir_.path()), before);
  }
}

}  // namespace
}  // namespace weft::testing
