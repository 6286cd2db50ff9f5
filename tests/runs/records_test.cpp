// What a run writes about itself is true, and destroys nothing.
#include "support/learning.h"
#include "support/text_run.h"
#include "weft/job/options/model.h"
#include "weft/metrics/history.h"
#include "weft/train/step_work.h"

namespace weft::testing {
namespace {

using RunRecords = TextRun;

TEST_F(RunRecords, EachStepsLineShowsItsLearningRate) {
  const std::string out = train("run", "steps=20 num_epoch=9").out;
  EXPECT_THAT(out, ::testing::ContainsRegex("step: 1,[^\n]*, learning_rate: 0.005\n"));
  EXPECT_THAT(out, ::testing::ContainsRegex("step: 19,[^\n]*, learning_rate: 0.001\n"));
}

TEST_F(RunRecords, AFileOfAnythingElseIsNotTakenForMetrics) {
  for (const std::string& text :
       {sentences(3), std::string(R"({"text": "a", "step": 1, "run_name": "run"})"),
        std::string("{\n  \"a\": 1\n}\n"), std::string("\x1f\x8b\x08\x00", 4)}) {
    const std::string path = dir_.write("precious", text);
    const Outcome outcome = run_weft(command("run", "metrics_file=" + path));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr("holds something else"));
    EXPECT_EQ(contents_of(path), text);
  }
}

TEST_F(RunRecords, AnotherRunsMetricsAreSetAside) {
  const std::string path = dir_.path("first.jsonl");
  train("first");
  const std::string first = contents_of(path);
  train("second", "steps=3 metrics_file=" + path);
  EXPECT_EQ(contents_of(path + ".1"), first);
  EXPECT_EQ(json_lines(path).size(), 3);
}

TEST_F(RunRecords, ATrialLeavesASavedRunsHistory) {
  const std::string keys = "gcs_metrics=true save_config_to_gcs=true ";
  train("run", keys);
  const auto history = [&] {
    return std::tuple(contents_of(dir_.path("run.jsonl")), contents_of(dir_.path("run/config.yml")),
                      list_directory(dir_.path("run/metrics")),
                      read_history(dir_.path("run"), {""}).series("learning/loss").values);
  };
  const auto before = history();
  train("run", keys + "steps=2 enable_checkpointing=false");
  EXPECT_EQ(history(), before);
  EXPECT_EQ(json_lines(dir_.path("run/trial.1/run.jsonl")).size(), 2);
  EXPECT_THAT(read_history(dir_.path("run/trial.1"), {""}).series("learning/loss").steps,
              ElementsAre(0, 1));
}

TEST_F(RunRecords, TensorBoardsFolderCanBeNamed) {
  train("run", "tensorboard_dir=" + dir_.path("board"));
  EXPECT_EQ(read_history(dir_.path("board"), {""}).series("learning/loss").steps.size(), 10);
  EXPECT_FALSE(path_exists(dir_.path("run/tensorboard")));
}

TEST_F(RunRecords, UnnamedRunsThatStartTogetherAreApart) {
  const std::string unnamed =
      command("", "metrics_file= base_output_directory=" + dir_.path("runs"));
  Weft first(unnamed);
  Weft second(unnamed);
  Weft third(unnamed);
  for (Weft* job : {&first, &second, &third})
    EXPECT_THAT(job->finish().out, HasSubstr("completed step: 0,"));
  EXPECT_EQ(list_directory(dir_.path("runs")).size(), 3);
}

TEST(StepWork, CountsAttentionWithinDocumentsAndLogitsOfScoredTokens) {
  const ModelOptions model = model_options(config_of(tiny("max_target_length=64")));
  const Batch batch = batch_of({{document(4), document(10)}, {document(64)}}, 64);
  const double layer = 2 * 32 * 32 + 2 * 32 * 16 + 3 * 32 * 48;
  const double pairs = (4 * 4 + 10 * 10 + 64 * 64) / 2.0;
  const double multiply_adds = 128 * 2 * layer + (3 + 9 + 63) * 32 * 300 + 2 * pairs * 2 * 32;
  EXPECT_NEAR(teraflops_of(batch, WorkRates::of(model, 64)) * 1e12, 6 * multiply_adds, 1e-3);
}

}  // namespace
}  // namespace weft::testing
