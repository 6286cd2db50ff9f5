#include "support/text_run.h"

#include "weft/tokenizer/training.h"

namespace weft::testing {

std::string sentences(int count) {
  const Strings subjects = {"the cat", "a weaver", "my old friend", "the river", "nobody"};
  const Strings verbs = {"sees", "follows", "remembers"};
  const Strings objects = {"the loom", "a red thread", "the sea", "home", "a song", "rain", "us"};
  std::string text;
  for (int i = 0; i < count; ++i)
    text += subjects[i % 5] + ' ' + verbs[i % 3] + ' ' + objects[i % 7] + ".\n";
  return text;
}

void TextRun::SetUp() {
  static const Tokenizer kTokenizer = train_tokenizer(split(sentences(105), '\n'), 300);
  dir_.write("tokenizer.model", kTokenizer.file_contents());
  dir_.write("train.txt", sentences(300));
}

std::string TextRun::command(const std::string& name, const std::string& more) const {
  return fmt::format(
      "train {0} base_output_directory={1} run_name={2} metrics_file={1}{2}.jsonl "
      "grain_train_files={1}train.txt tokenizer_path={1}tokenizer.model {3}",
      tiny("max_target_length=32"), dir_.path(), name, more);
}

Outcome TextRun::train(const std::string& name, const std::string& more) const {
  Outcome outcome = run_weft(command(name, more));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return outcome;
}

void TextRun::expect_close_runs(const std::string& name, const std::string& reference) const {
  for (const char* metric : {"learning/loss", "learning/raw_grad_norm", "learning/param_norm",
                             "learning/total_weights", "eval/avg_loss"}) {
    const std::vector<double> actual = series(name, metric);
    const std::vector<double> expected = series(reference, metric);
    ASSERT_EQ(actual.size(), expected.size()) << metric;
    for (size_t i = 0; i < actual.size(); ++i)
      EXPECT_NEAR(actual[i] / expected[i], 1, 1e-4) << metric << ' ' << i;
  }
}

std::vector<double> TextRun::series(const std::string& name, const std::string& metric) const {
  std::vector<double> values;
  for (const Json& line : json_lines(dir_.path(name + ".jsonl"))) {
    if (line.contains(metric)) values.push_back(line[metric]);
  }
  return values;
}

}  // namespace weft::testing
