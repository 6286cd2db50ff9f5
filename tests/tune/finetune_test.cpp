// `weft finetune`, on a tiny model.
#include <csignal>

#include "support/errors.h"
#include "support/process.h"
#include "weft/base/utf8.h"
#include "weft/checkpoint/reader.h"

namespace weft::testing {
namespace {

using ::testing::Contains;
using ::testing::IsSupersetOf;
using ::testing::Not;

class OneCommand : public ::testing::Test {
 protected:
  // `row` is a format for the row's number and that number's parity.
  std::string table(const std::string& name, const std::string& header, const std::string& row,
                    int rows = 60) const {
    std::string text = header.empty() ? "" : header + '\n';
    for (int i = 0; i < rows; ++i)
      text += fmt::format(fmt::runtime(row), i, i % 2 == 0 ? "even" : "odd", i % 2 == 0) + '\n';
    return dir_.write(name, text);
  }

  std::string command(const std::string& data, const std::string& more) const {
    return fmt::format("finetune {} {} -o {} dtype=float32 {}", model_, data, dir_.path("run"),
                       more);
  }

  Json tune(const std::string& data, const std::string& more = "steps=2") {
    outcome_ = run_weft(command(data, more));
    EXPECT_EQ(outcome_.status, 0) << outcome_.err;
    return read_json(dir_.path("run/finetune.json"));
  }

  Strings keys_for(const std::string& data, const std::string& more = "") {
    remove_tree(dir_.path("run"));
    return tune(data, "steps=2 " + more)["keys"];
  }

  std::string refusal(const std::string& data, const std::string& more = "") const {
    const Outcome outcome = run_weft(command(data, more));
    EXPECT_EQ(outcome.status, 1) << outcome.err;
    return outcome.err;
  }

  TempDir dir_;
  std::string model_ = fixture("tuning/base");
  Outcome outcome_;
};

TEST_F(OneCommand, LearnsATableWithNoKeysAndTheRunMeansItsBestCheckpoint) {
  const std::string metrics = dir_.path("metrics.jsonl");
  const Json summary =
      tune(table("rows.csv", "number,parity", "n {0},{1}"), "metrics_file=" + metrics);
  EXPECT_LT(summary["after"]["loss"], summary["before"]["loss"]);
  EXPECT_THAT(summary["samples"][0]["prompt"].get<std::string>(), ::testing::StartsWith("n "));

  // The trainer and the decoding engine each compute it in their own way.
  std::pair<double, int64_t> lowest = {INFINITY, 0};
  for (const Json& line : json_lines(metrics)) {
    if (line.contains("eval/avg_loss"))
      lowest = std::min(lowest, {line["eval/avg_loss"], line["step"]});
  }
  EXPECT_NEAR(summary["after"]["loss"], lowest.first, 1e-4);
  EXPECT_EQ(base_name(locate_checkpoint(dir_.path("run"))), std::to_string(lowest.second));
  EXPECT_NEAR(parse_json(run_weft("eval --json " + dir_.path("run")).out)["loss"], lowest.first,
              1e-4);

  EXPECT_THAT(outcome_.out, HasSubstr("weft chat " + dir_.path("run")));
  for (const std::string& line : split(outcome_.err + outcome_.out, '\n')) {
    if (line.find(dir_.path()) == std::string::npos) EXPECT_LT(character_count(line), 80) << line;
  }
}

TEST_F(OneCommand, TellsTheObjectiveAndTheColumnsFromTheData) {
  EXPECT_THAT(
      keys_for(table("a.csv", ";label;text", "{0};{1};n {0}")),
      IsSupersetOf({"use_sft=true", "train_data_columns=[text,label]", "use_chat_template=true"}));
  EXPECT_THAT(keys_for(table("b.jsonl", "",
                             R"({{"id": {0}, "my note": "n {0}", "kind": {{"is": "{1}"}}}})")),
              Contains(R"(train_data_columns=["my note","kind"])"));
  EXPECT_THAT(keys_for(fixture("tuning/sft.jsonl")), Contains("use_sft=true"));
  EXPECT_THAT(keys_for(table("c.csv", "prompt,chosen,rejected", "n {0},{1},no")),
              Contains("use_dpo=true"));
  EXPECT_THAT(keys_for(table("d.csv", "prompt,completion,label", "n {0},even,{2}")),
              Contains("dpo.algo=kto"));
  EXPECT_THAT(keys_for(table("e.csv", "prompt,completion", "<|user|>n {0},{1}")),
              Not(Contains("use_chat_template=true")));
  for (const std::string& text :
       {table("f.txt", "", "n {0} is {1}"), table("g.csv", "text,url", "n {0} is {1},x"),
        fixture("records/a.parquet")}) {
    EXPECT_THAT(keys_for(text), Not(Contains("use_sft=true"))) << text;
    EXPECT_THAT(outcome_.out, HasSubstr("weft decode"));
  }
}

TEST_F(OneCommand, ScoresPreferencesBeforeAndAfter) {
  const Json summary = tune(table("pairs.csv", "prompt,chosen,rejected", "n {0},yes,no"),
                            "steps=12 learning_rate=0.01");
  EXPECT_NEAR(summary["before"]["loss"], std::log(2), 1e-9);
  EXPECT_LT(summary["after"]["loss"], 0.68);
  EXPECT_EQ(summary["after"]["reward_accuracy"], 1);
}

TEST_F(OneCommand, GivesWayToTheUsersKeys) {
  const std::string data = table("rows.csv", "a,b,c", "n {0},{1},x");
  EXPECT_THAT(refusal(data), HasSubstr("has the columns a, b, c"));
  keys_for(
      data,
      "train_data_columns=[b,a] lora.enable_lora=false learning_rate=0.003 validation_fraction=0");
  const Checkpoint saved(dir_.path("run"));
  EXPECT_FALSE(saved.manifest().value().has_adapters());
  EXPECT_EQ(saved.config().at("learning_rate"), "0.003");
  EXPECT_THAT(outcome_.err, HasSubstr("to write 'a' from 'b'"));
  EXPECT_THAT(outcome_.err, HasSubstr("none for validation"));
}

TEST_F(OneCommand, SplitsAStepThatDoesNotFitIntoMicrobatches) {
  const std::string data = table("pairs.csv", "prompt,chosen,rejected", "n {0},yes,no", 800);
  EXPECT_THAT(keys_for(data), Contains("per_device_batch_size=30"));
  const Strings keys = keys_for(data, "memory_limit_bytes=1000000");
  EXPECT_THAT(keys, Contains(::testing::StartsWith("gradient_accumulation_steps=")));
  remove_tree(dir_.path("run"));
  EXPECT_THAT(refusal(data, "memory_limit_bytes=1000"), HasSubstr("too large"));
}

TEST_F(OneCommand, GivesABaseModelAChatTemplate) {
  copy_tree(model_, dir_.path("base"));
  model_ = dir_.path("base");
  remove_file(dir_.path("base/chat_template.jinja"));
  tune(table("rows.csv", "number,parity", "n {0},{1}"));
  EXPECT_THAT(outcome_.err, HasSubstr("no chat template"));
  const Outcome chat = run_weft("chat max_target_length=64 " + dir_.path("run"), {}, "n 1\n");
  EXPECT_EQ(chat.status, 0) << chat.err;
}

TEST_F(OneCommand, SavesOnAnInterruptAndTheSameCommandGoesOn) {
  const std::string data = table("rows.csv", "number,parity", "n {0},{1}");
  for (const char* sign : {"validation loss", "resuming at step"}) {
    Weft run(command(data, "steps=1000000 eval_interval=5"));
    run.await(sign);
    run.await("validation loss");
    run.signal(SIGINT);
    const Outcome outcome = run.finish();
    EXPECT_EQ(outcome.status, 128 + SIGINT);
    EXPECT_THAT(outcome.err, HasSubstr("the same command goes on"));
  }
}

TEST_F(OneCommand, ResumesWithItsOwnKeysAndRefusesToIgnoreNewOnes) {
  const std::string data = table("rows.csv", "number,parity", "n {0},{1}");
  const std::string keys = "learning_rate=0.02 learning_rate_schedule_steps=24 eval_interval=6 ";
  const Json whole = tune(data, keys + "steps=24");
  remove_tree(dir_.path("run"));
  tune(data, keys + "steps=12");
  const Json resumed = tune(data, "steps=24");
  EXPECT_EQ(resumed["after"], whole["after"]);
  EXPECT_EQ(resumed["step"], whole["step"]);
  EXPECT_THAT(refusal(data, "learning_rate=0.5"), HasSubstr("is finished, and learning_rate was"));
  EXPECT_THAT(refusal(table("other.csv", "number,parity", "m {0},{1}")),
              HasSubstr("another folder with -o"));
}

TEST_F(OneCommand, KeepsTheCheckpointsOfARunThatWeftTrainBegan) {
  const std::string data = fixture("tuning/sft.jsonl");
  const Outcome begun = run_weft(fmt::format(
      "train load_parameters_path={} grain_train_files={} use_sft=true base_output_directory={} "
      "run_name=run dtype=float32 steps=2 num_epoch=9",
      model_, data, dir_.path()));
  ASSERT_EQ(begun.status, 0) << begun.err;
  tune(data, "steps=3");
  EXPECT_THAT(saved_steps(dir_.path("run/checkpoints")), ::testing::ElementsAre(0, 1, 2));
}

TEST_F(OneCommand, TwoProcessesTuneTogether) {
  const std::string data = table("rows.csv", "number,parity", "n {0},{1}");
  const Json alone = tune(data, "steps=4 max_target_length=128 per_device_batch_size=2");
  remove_tree(dir_.path("run"));
  const Outcome outcome =
      run_weft(mpirun(2) + command(data, "steps=4 max_target_length=128 per_device_batch_size=1"));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_NEAR(read_json(dir_.path("run/finetune.json"))["after"]["loss"], alone["after"]["loss"],
              1e-4);
}

TEST_F(OneCommand, RefusesWhatIsInDoubtBeforeItWritesAnything) {
  const std::string data = table("rows.csv", "number,parity", "n {0},{1}");
  EXPECT_THAT(refusal(dir_.path("row.csv")), HasSubstr("did you mean " + data));
  EXPECT_THAT(refusal(table("bare.csv", "", "is the number {0} even or is it odd,{1}")),
              HasSubstr("Start the file with a header"));
  EXPECT_THAT(refusal(dir_.write("empty.csv", "number,parity\n")), HasSubstr("empty.csv"));
  EXPECT_THAT(refusal(dir_.write("columns.json", R"({"a": {"0": "x"}, "b": {"0": "y"}})")),
              HasSubstr("orient='records'"));
  EXPECT_THAT(run_weft("finetune " + data + ' ' + model_).err, HasSubstr("the model comes first"));
  EXPECT_THAT(refusal(dir_.write("gaps.csv", "a,b\nx,y\n,z\n")),
              HasSubstr("gaps.csv:3: the row has no prompt"));
  EXPECT_THAT(refusal(data, "run_name=x"), HasSubstr("with -o"));
  EXPECT_THAT(refusal(data, "hf_path=x"), HasSubstr("named twice"));
  EXPECT_FALSE(path_exists(dir_.path("run")));
  copy_tree(model_, dir_.path("run"));
  EXPECT_THAT(refusal(data), HasSubstr("holds a model"));
}

}  // namespace
}  // namespace weft::testing
