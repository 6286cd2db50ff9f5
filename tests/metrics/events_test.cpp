#include <cmath>
#include <csignal>

#include "support/errors.h"
#include "support/services.h"
#include "support/tags.h"
#include "support/text_run.h"
#include "weft/io/file.h"
#include "weft/metrics/event_writer.h"
#include "weft/metrics/goodput.h"
#include "weft/plan/hardware_peaks.h"

namespace weft::testing {
namespace {

class Events : public TextRun {
 protected:
  History history(const std::string& name) const { return read_history(dir_.path(name), {""}); }
};

SUITE_THREADED(Events);

TEST_F(Events, TensorBoardReadsAResumedRunAsItsMetricsFileHasIt) {
  const std::string python = source_path(".venv/services/bin/python");
  if (!is_file(python)) GTEST_SKIP() << "needs TensorBoard, which scripts/test installs";
  const std::string keys =
      "checkpoint_period=4 eval_interval=3 eval_steps=1 hf_access_token=hf_secret "
      "grain_eval_files=" +
      dir_.path("train.txt");
  train("run", keys);
  remove_tree(checkpoints("run") + '8');
  remove_tree(checkpoints("run") + '9');
  EXPECT_THAT(train("run", keys).err, HasSubstr("resuming at step 5"));

  const Outcome read = run_program(
      {python, source_path("tests/services/read_events.py"), dir_.path("run/tensorboard")});
  ASSERT_EQ(read.status, 0) << read.out;
  const Json tags = parse_json(read.out.substr(read.out.find("{\"run\"")))["run"];
  std::map<std::string, Json> expected;
  for (const Json& line : json_lines(dir_.path("run.jsonl"))) {
    for (const auto& [tag, value] : line.items()) {
      if (tag.find('/') != std::string::npos)
        expected[tag].push_back({line["step"], value.get<float>()});
    }
  }
  EXPECT_EQ(expected.at("learning/loss").size(), 10);
  EXPECT_EQ(expected.at("eval/avg_loss").size(), 4);
  for (const auto& [tag, points] : expected) EXPECT_EQ(tags[tag], points) << tag;
  EXPECT_EQ(tags["learning_rate/text_summary"], "0.01");
  EXPECT_EQ(tags["global_batch_size_to_train_on/text_summary"], "2");
  EXPECT_TRUE(tags.contains("num_model_parameters/text_summary"));
  EXPECT_THAT(read.out, Not(HasSubstr("hf_secret")));
}

TEST_F(Events, MfuIsTheShareOfOnePeak) {
  EXPECT_THAT(train("run").out, ::testing::ContainsRegex("perplexity: [0-9.]+, MFU: [0-9.]+%"));
  const std::vector<double> shares = series("run", "perf/mfu");
  const std::vector<double> rates = series("run", "perf/per_device_tflops_per_sec");
  ASSERT_EQ(shares.size(), 10);
  EXPECT_NEAR(rates[9] / shares[9], rates[0] / shares[0], 1e-9);
  EXPECT_GT(series("run", "perf/per_device_memory_bytes").at(0), 1 << 20);
}

TEST(Chips, AreKnownByTheirPluginsNames) {
  for (const auto& [kind, chip] :
       std::map<std::string, std::string>{{"TPU v4", "v4"},
                                          {"TPU v5 lite", "v5e"},
                                          {"TPU v5", "v5p"},
                                          {"TPU v6 lite", "v6e"},
                                          {"TPU7x", "tpu7x"},
                                          {"NVIDIA H100 80GB HBM3", "h100"},
                                          {"NVIDIA H100 PCIe", ""},
                                          {"NVIDIA A100-SXM4-40GB", "a100"},
                                          {"NVIDIA RTX A1000", ""}})
    EXPECT_EQ(plan::chip_of_kind(kind), chip) << kind;
}

TEST_F(Events, GoodputCountsTheStepsThatAKillLoses) {
  const std::string keys =
      "steps=100000 num_epoch=100000 checkpoint_period=100000 async_checkpointing=false";
  Weft killed(command("run", keys));
  killed.await("completed step: 130,");
  killed.signal(SIGKILL);
  killed.finish();
  const History first = history("run");
  const std::vector<float>& times = first.series("perf/step_time_seconds").values;
  const double lost = std::accumulate(times.begin() + 1, times.end(), 0.0);

  Weft resumed(command("run", keys));
  resumed.await("completed step: 3,");
  resumed.signal(SIGTERM);
  EXPECT_THAT(resumed.finish().err,
              mentions("resuming at step 1", "goodput: steps ", "steps redone "));
  const Goodput goodput = goodput_of(history("run"), 1'000'000);
  // A step's time includes its wait for data, which is never counted twice.
  EXPECT_LE(goodput.redone, lost * 1.0001);
  EXPECT_GE(goodput.redone + goodput.data, lost * 0.9999);
  EXPECT_GT(goodput.start_up, first.series("goodput/start_up_seconds").values.back());
  EXPECT_GT(goodput.checkpoints, 0);
}

TEST_F(Events, GoodputAddsUpOverRestarts) {
  const std::string folder = dir_.path("events");
  {
    EventWriter writer(folder, 0);
    for (int step = 0; step < 10; ++step) {
      writer.add_scalars(step, {{"perf/step_time_seconds", 2}});
      if (step == 3)
        writer.add_scalars(4, Goodput{.steps = 8, .start_up = 5, .checkpoints = 1}.to_json());
    }
  }
  const Goodput second = goodput_before(folder, 7);
  EXPECT_EQ(second.to_json(),
            (Goodput{.steps = 14, .start_up = 5, .checkpoints = 1, .redone = 6}.to_json()));
  // This start is killed before its first step, and the next goes further back.
  EventWriter(folder, 7).add_scalars(7, second.to_json());
  const Goodput third = goodput_before(folder, 4);
  EXPECT_EQ(third.steps, 8);
  EXPECT_EQ(third.redone, 12);
  EXPECT_EQ(third.share(), 8.0 / 26);
}

TEST_F(Events, EveryPrefixAndEveryFlippedByteReads) {
  {
    EventWriter writer(dir_.path("events"), 0);
    writer.add_texts(0, {{"key", "value"}});
    for (int step = 0; step < 3; ++step) writer.add_scalars(step, {{"learning/loss", step + 0.5}});
  }
  const std::string whole = contents_of(event_files(dir_.path("events")).at(0));
  const std::vector<float> all = {0.5, 1.5, 2.5};
  const auto expect_a_start = [&](const std::string& bytes) {
    const History read = read_history(dir_.write("events.out.tfevents.1", bytes), {""});
    const std::vector<float>& values = read.series("learning/loss").values;
    EXPECT_EQ(values, std::vector(all.begin(), all.begin() + std::ssize(values)));
    return values.size();
  };
  EXPECT_EQ(expect_a_start(whole), 3);
  ::testing::internal::CaptureStderr();
  for (size_t at = 0; at < whole.size(); ++at) {
    EXPECT_LT(expect_a_start(whole.substr(0, at)), 3);
    std::string changed = whole;
    changed[at] ^= 0x10;
    EXPECT_LT(expect_a_start(changed), 3);
  }
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("is corrupt at byte"));
}

TEST_F(Events, CanBeOffOrUnwritable) {
  train("off", "enable_tensorboard=false");
  EXPECT_FALSE(path_exists(dir_.path("off/tensorboard")));
  dir_.write("blocked/tensorboard", "a file");
  EXPECT_THAT(train("blocked").err, HasSubstr("warning: TensorBoard gets no more events"));
}

TEST_F(Events, ReachABucket) {
  Services* services = nullptr;
  SKIP_WITHOUT_SERVICES(services);
  train("local");
  train("remote", "base_output_directory=gs://bucket/events enable_checkpointing=false");
  const Outcome outcome = run_weft("compare gs://bucket/events/remote " + dir_.path("local"));
  EXPECT_THAT(outcome.out, HasSubstr("agree exactly on the 10 steps")) << outcome.err;
}

}  // namespace
}  // namespace weft::testing
