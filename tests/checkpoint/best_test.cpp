// keep_best_checkpoint: which checkpoint a run's folder means, and what stays.
#include "weft/checkpoint/best.h"

#include "support/text_run.h"
#include "weft/checkpoint/reader.h"

namespace weft::testing {
namespace {

// Its evaluation data is unlike the training data, so the loss on it falls and then rises.
class BestRun : public TextRun {
 protected:
  std::string keys(const std::string& more) const {
    const std::string other =
        dir_.write("other.txt", "home the sees cat us rain follows.\nsea a nobody the loom.\n");
    return fmt::format(
        "keep_best_checkpoint=true eval_interval=4 grain_eval_files={} num_epoch=9 "
        "learning_rate_schedule_steps=40 "
        "save_checkpoint_on_start=false {}",
        other, more);
  }

  int64_t lowest_step(const std::string& name) const {
    std::pair<double, int64_t> lowest = {INFINITY, 0};
    for (const Json& line : json_lines(dir_.path(name + ".jsonl"))) {
      if (line.contains("eval/avg_loss"))
        lowest = std::min(lowest, {line["eval/avg_loss"], line["step"]});
    }
    return lowest.second;
  }

  std::string meant_by(const std::string& path) const {
    return base_name(locate_checkpoint(dir_.path(path)));
  }
};

TEST_F(BestRun, IsWhatTheFolderMeansAndOutlastsPruning) {
  train("run", keys("steps=40 checkpoint_period=3 max_num_checkpoints_to_keep=1"));
  const int64_t best = lowest_step("run");
  ASSERT_GT(best, 0);
  ASSERT_LT(best, 36);
  EXPECT_THAT(saved_steps(checkpoints("run")), ElementsAre(best, 39));
  EXPECT_EQ(meant_by("run"), std::to_string(best));
  EXPECT_EQ(meant_by("run/checkpoints"), "39");
  EXPECT_THAT(run_weft("decode prompt=the run_name=run base_output_directory=" + dir_.path()).err,
              HasSubstr(fmt::format("checkpoints/{}, the best checkpoint", best)));
}

TEST_F(BestRun, SurvivesAResumeAndLeavesNoEarlierBest) {
  train("whole", keys("steps=40"));
  const int64_t best = lowest_step("whole");
  EXPECT_THAT(saved_steps(checkpoints("whole")), ElementsAre(best, 39));
  train("cut", keys("steps=33"));
  train("cut", keys("steps=40 max_num_checkpoints_to_keep=1"));
  EXPECT_THAT(saved_steps(checkpoints("cut")), ElementsAre(best, 39));
  EXPECT_EQ(series("cut", "learning/loss"), series("whole", "learning/loss"));

  // A loss on other data does not compare with it.
  train("cut", keys("steps=41 grain_eval_files=" + dir_.write("hard.txt", "zq xj 91 qq\n")));
  EXPECT_EQ(meant_by("cut"), "40");
  train("whole", keys("steps=41 keep_best_checkpoint=false"));
  EXPECT_EQ(meant_by("whole"), "40");
}

TEST_F(BestRun, ReadsVersionOneOfItsMarkAndNeedsEvaluation) {
  train("run", "checkpoint_period=4");
  dir_.write("run/checkpoints/4/best-so-far.json", R"({"data":"a 7","loss":1.5,"version":1})");
  EXPECT_EQ(meant_by("run"), "4");
  EXPECT_EQ(read_best(checkpoints("run")).value().loss, 1.5);
  EXPECT_THAT(run_weft(command("none", "keep_best_checkpoint=true")).err,
              HasSubstr("needs evaluation"));
}

}  // namespace
}  // namespace weft::testing
