#include "support/mock_hub.h"
#include "support/text_run.h"
#include "weft/io/paths.h"
#include "weft/job/model_argument.h"

namespace weft::testing {
namespace {

// A run that has learnt a table of two columns by heart, as conversations.
class Answers : public TextRun {
 protected:
  std::string learn() {
    dir_.write("table.csv",
               "ticket,team\nthe cat sees,rain\na weaver follows,the red sea\nnobody,a song\n"
               "the river remembers,home\n");
    dir_.write("chat.jinja",
               "{% for m in messages %}{{ m.role[0] }}: {{ m.content }}{{ eos_token }}{% endfor %}"
               "{% if add_generation_prompt %}a:{% endif %}");
    train("run", fmt::format("grain_train_files={0}table.csv chat_template_path={0}chat.jinja "
                             "use_sft=true use_chat_template=true train_data_columns=[ticket,team] "
                             "steps=120 num_epoch=999 learning_rate=0.02 max_target_length=64",
                             dir_.path()));
    return dir_.path("run");
  }

  Strings answers_to(const std::string& name, const std::string& contents) {
    const Outcome outcome = run_weft(fmt::format("decode {} --input {} per_device_batch_size=2",
                                                 dir_.path("run"), dir_.write(name, contents)));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    Strings answers;
    for (const std::string& line : split(trim(outcome.out), '\n'))
      answers.emplace_back(trim(parse_json(line).at("generated").get<std::string>()));
    return answers;
  }
};

TEST_F(Answers, EveryFormOfPromptIsAnsweredInOrderWithoutItsReference) {
  learn();
  const Strings learnt = {"the red sea", "rain", "home"};
  EXPECT_EQ(answers_to("a.txt",
                       "\xEF\xBB\xBF"
                       "a weaver follows\r\n\r\nthe cat sees\r\nthe river remembers"),
            learnt);
  EXPECT_EQ(answers_to("b.csv",
                       "id;Ticket;team\n1;a weaver follows;us\n2;the cat sees;\n"
                       "3;the river remembers\n"),
            learnt);
  EXPECT_EQ(answers_to("c.csv", "body\na weaver follows\nthe cat sees\nthe river remembers\n"),
            learnt);
  EXPECT_EQ(answers_to("d.jsonl", R"({"messages": [{"role": "user", "content": "a weaver follows"}]}
{"conversations": [{"from": "human", "value": "the cat sees"}, {"from": "gpt", "value": "us"}]}
{"prompt": "the river remembers", "chosen": "us", "rejected": "rain"})"),
            learnt);
  EXPECT_EQ(answers_to("e.jsonl", R"({"question": "a weaver follows"}
{"prompt": "the cat sees", "completion": "us", "label": false}
{"text": "the river remembers", "id": 3})"),
            learnt);
}

TEST_F(Answers, AFileKeepsItsColumnsAndATooLongPromptLosesNoOther) {
  const std::string decode = "decode " + learn() + " --input ";
  const std::string input =
      dir_.write("in.csv", "id,ticket\n=1,nobody\n2," + replace_all(sentences(40), "\n", " ") +
                               "\n3,the cat sees\n");
  const Outcome outcome = run_weft(decode + input + " -o " + dir_.path("new/out.csv"));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, mentions("in.csv:3", "max_target_length"));
  EXPECT_THAT(split(contents_of(dir_.path("new/out.csv")), '\n'),
              ElementsAre("id,ticket,generated,generated_reasoning,finish_reason",
                          ::testing::MatchesRegex("'=1,nobody, ?a song,,stop"),
                          ::testing::EndsWith(",,,prompt_too_long"),
                          ::testing::MatchesRegex("3,the cat sees, ?rain,,stop"), ""));
  EXPECT_THAT(run_weft(decode + "- --max-tokens 1", {}, "a weaver follows\n").out,
              HasSubstr(R"("finish_reason":"length")"));
  EXPECT_THAT(run_weft(decode + input + " -o " + input).err, HasSubstr("would replace"));
  for (const char* answers_alone : {"team\nrain\n", "response\nrain\n"})
    EXPECT_EQ(run_weft(decode + dir_.write("y.csv", answers_alone)).status, 1) << answers_alone;
  EXPECT_THAT(run_weft(decode + input + " prompt=us").err, HasSubstr("single prompt"));
  EXPECT_THAT(run_weft(decode + dir_.write("x.csv", "a,b,c\n1,2,3\n")).err,
              mentions("x.csv:2", "eval_data_columns"));
}

TEST_F(Answers, EvalCountsRightTokensAndExactAnswers) {
  const std::string eval = "eval --json " + learn() + ' ';
  const Json learnt = parse_json(run_weft(eval + dir_.path("table.csv")).out);
  EXPECT_EQ(learnt["token_accuracy"], 1);
  EXPECT_EQ(learnt["exact_match"], 1);
  // Of these, one is wrong, and one only starts as the model's answer does.
  const std::string other = dir_.write(
      "other.csv",
      "q,r\nthe cat sees,rain\nnobody,home\na weaver follows,the red\nthe river remembers,home\n");
  const Json mixed = parse_json(run_weft(eval + other).out);
  EXPECT_EQ(mixed["answers"], 4);
  EXPECT_EQ(mixed["exact_match"], 0.5);
  EXPECT_LT(mixed["token_accuracy"], 1);
  EXPECT_EQ(parse_json(run_weft(eval + other + " --answers 1").out)["exact_match"], 1);
  EXPECT_FALSE(parse_json(run_weft(eval + dir_.path("train.txt")).out).contains("exact_match"));
}

TEST_F(Answers, ChatEditsLinesAndRecallsThem) {
  // The first is given up, the second has a character of two bytes rubbed out and its start typed
  // last, and the third comes from the history.
  const Outcome outcome =
      run_program({"python3", source_path("tests/cli/terminal.py"), "the cat sees\x03",
                   "body\xC3\xA9\x7F\x01no\r", "/reset\r", "\x1B[A\x1B[A\r", "\x04", "--",
                   built_path("weft"), "chat", learn()});
  EXPECT_EQ(outcome.status, 0) << outcome.out;
  EXPECT_EQ(count_with(split(outcome.out, '\n'), "a song"), 2) << outcome.out;
  EXPECT_THAT(outcome.out, Not(HasSubstr("rain")));
}

TEST(ModelArgument, IsALocalPathOrAHubNameAndASlipGetsBothReadings) {
  MockHub hub;
  hub.push("named/model", {{"config.json", "{}"}});
  EXPECT_EQ(locate_model("named/model"), "hf://named/model");
  EXPECT_THAT(error_of([] { locate_model("named/absent"); }),
              mentions("no run, folder or file named/absent", "Hub"));

  const TempDir dir;
  make_directories(dir.path("runs/first"));
  hub.take_log();
  const Outcome outcome = run_weft("env -C " + dir.path() + " WEFT chat runs/frist", {}, "",
                                   {"HF_ENDPOINT=" + hub.endpoint()});
  EXPECT_THAT(outcome.err, mentions("did you mean runs/first?", "hf://runs/frist"));
  EXPECT_THAT(hub.take_log(), ::testing::IsEmpty());
}

TEST(ModelArgument, MayComeBeforeOrAfterAFileOfKeys) {
  for (Strings arguments : {Strings{"runs/lr=1", "run.yml", "steps=1", "a.csv"},
                            Strings{"run.yml", "steps=1", "runs/lr=1", "a.csv"}}) {
    EXPECT_THAT(take_bare_words(arguments, 2), ElementsAre("runs/lr=1", "a.csv"));
    EXPECT_THAT(arguments, ElementsAre("run.yml", "steps=1"));
  }
  EXPECT_THAT(run_weft("decode . load_parameters_path=other").err, HasSubstr("named twice"));
}

}  // namespace
}  // namespace weft::testing
