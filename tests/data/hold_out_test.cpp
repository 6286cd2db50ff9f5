// validation_fraction: which records it holds out, and that every reader agrees.
#include "weft/data/hold_out.h"

#include "support/text_run.h"
#include "weft/data/examples/example.h"

namespace weft::testing {
namespace {

std::vector<int> held_out_of(FunctionRef<Record(const std::string& number)> make) {
  std::vector<int> held;
  for (int i = 0; i < 40; ++i) {
    if (is_held_out(make(std::to_string(i)), 0.25)) held.push_back(i);
  }
  return held;
}

Record record_of_example(OrderedJson prompt, std::vector<OrderedJson> answers) {
  return {.example = std::make_shared<Example>(Example{std::move(prompt), std::move(answers)})};
}

// The numbers are from Python's xxhash. Saved runs count on them.
TEST(HoldOut, FollowsFromTheTextAlone) {
  EXPECT_THAT(held_out_of([](const std::string& i) { return Record{"row " + i}; }),
              ElementsAre(13, 15, 18, 24, 30, 36, 38));
  const auto of_answers = ElementsAre(1, 10, 13, 20, 21, 22, 24, 28, 30, 34, 36, 39);
  EXPECT_THAT(
      held_out_of([](const std::string& i) { return record_of_example('q' + i, {'a' + i}); }),
      of_answers);
  EXPECT_THAT(held_out_of([](const std::string& i) {
                const OrderedJson messages = {{{"role", "user"}, {"content", 'q' + i}},
                                              {{"role", "assistant"}, {"content", 'a' + i}}};
                return record_of_example(OrderedJson::array(), {messages});
              }),
              of_answers);
  EXPECT_THAT(held_out_of([](const std::string& i) {
                return record_of_example('q' + i, {'a' + i, "no"});
              }),
              ElementsAre(4, 6, 12, 13, 14, 17, 18, 20, 22, 23, 30, 38));
}

class HeldOutRun : public TextRun {
 protected:
  int64_t documents(const std::string& file, const std::string& more) const {
    const Outcome outcome =
        run_weft(fmt::format("data inspect --json --rows 0 --count 0 max_target_length=32 "
                             "tokenizer_path={} grain_train_files={} {}",
                             dir_.path("tokenizer.model"), dir_.path(file), more));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return parse_json(outcome.out)["documents"];
  }
};

TEST_F(HeldOutRun, SplitsIndexedAndStreamedFilesAlikeAndKeepsCopiesTogether) {
  std::string lines;
  for (int i = 0; i < 80; ++i) lines += fmt::format("row {}\n", i % 40);
  dir_.write("rows.txt", lines);
  dir_.write("rows.csv", "text\n" + lines);
  dir_.write("named.csv", "body\n" + lines);
  for (const auto& [file, keys] :
       {std::pair("rows.txt", ""), {"rows.csv", ""}, {"named.csv", "train_data_columns=[body]"}}) {
    EXPECT_EQ(documents(file, keys + std::string(" validation_fraction=0.25")), 66) << file;
    EXPECT_EQ(documents(file, keys + std::string(" validation_fraction=0.25 --eval")), 14) << file;
  }
}

TEST_F(HeldOutRun, IsEvaluatedInTrainingAndByEvalAlone) {
  train("run", "validation_fraction=0.2");
  const Outcome scored = run_weft("eval --json " + dir_.path("run"));
  ASSERT_EQ(scored.status, 0) << scored.err;
  EXPECT_NEAR(parse_json(scored.out)["loss"], series("run", "eval/avg_loss").back(), 1e-4);
  EXPECT_THAT(run_weft(command("run", "validation_fraction=0.3 steps=12")).err,
              HasSubstr("validation_fraction was 0.2 and is now 0.3"));
  EXPECT_THAT(run_weft(command("both", "validation_fraction=0.2 grain_eval_files=" +
                                           dir_.path("train.txt")))
                  .err,
              HasSubstr("both give the evaluation data"));
}

}  // namespace
}  // namespace weft::testing
