// The shapes in which people's files hold an example, each against the conversation that it means.
#include "support/configs.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/records.h"
#include "weft/data/catalog/catalog.h"
#include "weft/data/examples/example.h"
#include "weft/data/examples/labels.h"
#include "weft/data/source.h"
#include "weft/io/file.h"
#include "weft/job/options/data.h"

namespace weft::testing {
namespace {

class RowShapes : public ::testing::Test {
 protected:
  static std::vector<Example> examples_in(const std::string& path, const std::string& keys) {
    const Column column = Column::from(data_options(config_of(keys), Split::kTrain));
    const DataFile file = file_set(glob_entries(path), {}).files.at(0);
    std::vector<Example> found;
    for (const RecordReader reader({&file}, column); const auto record = reader.next();) {
      if (record->example) found.push_back(*record->example);
    }
    return found;
  }

  // Such as "u:hi > a:yes | a:no". A text that is no message stands in quotes.
  static std::string spelt(const OrderedJson& part) {
    if (!part.is_array()) return part.dump();
    Strings messages;
    for (const OrderedJson& message : part) {
      const std::string reasoning = message.value("reasoning_content", "");
      messages.push_back(message.value("role", "").substr(0, 1) + ':' +
                         (reasoning.empty() ? "" : '(' + reasoning + ')') +
                         message.value("content", ""));
      for (const OrderedJson& call : message.value("tool_calls", OrderedJson()))
        messages.back() +=
            call["function"].value("name", "") + call["function"]["arguments"].dump();
    }
    return join(messages, " ");
  }

  std::string read(const std::string& contents, const std::string& keys = "use_sft=true",
                   const std::string& name = "rows.jsonl") const {
    Strings rows;
    for (const Example& example : examples_in(dir_.write(name, contents), keys)) {
      Strings answers;
      std::ranges::transform(example.answers, std::back_inserter(answers), spelt);
      rows.emplace_back(trim(spelt(example.prompt) + " > " + join(answers, " | ")));
      if (example.is_undesirable) rows.back() += " (bad)";
    }
    return join(rows, "; ");
  }

  std::string refusal(const std::string& row, const std::string& keys = "use_sft=true") const {
    return error_of([&] { read(row, keys); });
  }

  TempDir dir_;
};

constexpr const char* kQuestionMessage = R"({"role": "user", "content": "Q"})";
constexpr const char* kGoodMessage = R"({"role": "assistant", "content": "A"})";
constexpr const char* kBadMessage = R"({"role": "assistant", "content": "B"})";

std::string with_messages(std::string_view row) {
  return replace_all(replace_all(replace_all(row, "$Q", kQuestionMessage), "$A", kGoodMessage),
                     "$B", kBadMessage);
}

TEST_F(RowShapes, EachOfSftGivesItsConversation) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"messages": [$Q, $A], "id": 7, "source": "web"})", "> u:Q a:A"},
      {R"({"system": "S", "messages": [$Q, $A]})", "> s:S u:Q a:A"},
      {R"({"conversations": [{"from": "human", "value": "Q"}, {"from": "function_call", "value":)"
       R"( "{\"name\": \"f\", \"arguments\": {\"x\": 1}}"}, {"from": "observation", "value": "R"},)"
       R"( {"from": "gpt", "value": "A"}], "system": "S"})",
       R"(> s:S u:Q a:f{"x":1} t:R a:A)"},
      {R"({"instruction": "Q", "input": "", "output": "A"})", "u:Q > a:A"},
      {R"({"output": "A", "input": "I", "instruction": "Q"})", "u:Q\nI > a:A"},
      {R"({"instruction": "Q", "input": "I", "output": "A", "text": "## Q\n## I\n## A"})",
       "u:Q\nI > a:A"},
      {R"({"instruction": "Q", "context": "C", "response": "A", "category": "qa"})",
       "u:Q\nC > a:A"},
      {R"({"instruction": "Q", "output": "A", "system": "S", "history": [["q", "a"]]})",
       "> s:S u:q a:a u:Q a:A"},
      {R"({"Question": "Q", "Complex_CoT": "T", "Response": "A"})", "u:Q > a:(T)A"},
      {R"({"question": "Q", "answer": 42})", "u:Q > a:42"},
      {R"({"prompt": "Q", "completion": "A"})", R"("Q" > "A")"},
      {R"({"prompt": "Q", "completion": "A", "system": "S"})", "s:S u:Q > a:A"},
      {R"({"prompt": [$Q], "completion": [$A]})", "u:Q > a:A"},
      {R"({"prompt": "Q", "messages": [$Q, $A]})", "> u:Q a:A"},
      {R"({"systemPrompt": "S", "messages": [$Q, $A], "reasoning": "off"})", "> s:S u:Q a:A"},
      {R"({"query": "Yes or No?", "input": "No", "response": "A"})", "u:Yes or No?\nNo > a:A"},
      {R"({"problem": "Q", "solution": "A", "answer": "025", "label": 0})", "u:Q > a:A"},
      {R"({"messages": [{"role": "assistant", "content": "Hi", "weight": 0}, $Q, $A]})",
       "> a:Hi u:Q a:A"},
      {R"({"system": "<|s|>S", "prompt": "<|u|>Q", "completion": "A"})", R"("<|s|>S<|u|>Q" > "A")"},
      {R"({"text": "all"})", R"("" > "all")"},
      {R"({"messages": [$Q, $A], "weight": 0})", ""}};
  for (const auto& [row, expected] : cases) EXPECT_EQ(read(with_messages(row)), expected) << row;
}

TEST_F(RowShapes, EachOfPreferencesGivesItsPair) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"prompt": "Q", "chosen": "A", "rejected": "B"})", R"("Q" > "A" | "B")"},
      {R"({"chosen": "QA", "rejected": "QB"})", R"(null > "QA" | "QB")"},
      {R"({"system": "S", "question": "Q", "chosen": "A", "rejected": "B"})",
       "s:S u:Q > a:A | a:B"},
      {R"({"question": "Q", "chosen": "A", "rejected": "B"})", "u:Q > a:A | a:B"},
      {R"({"chosen": [$Q, $A], "rejected": [$Q, $B]})", "u:Q > a:A | a:B"},
      {R"({"prompt": [$Q], "chosen": $A, "rejected": $B})", "u:Q > a:A | a:B"},
      {R"({"prompt": "Q", "chosen": [$Q, $A], "rejected": [$Q, $B], "messages": [$Q, $A],)"
       R"( "score_chosen": 8})",
       "u:Q > a:A | a:B"},
      {R"({"conversations": [{"from": "human", "value": "Q"}], "chosen": {"from": "gpt", "value":)"
       R"( "A"}, "rejected": {"from": "gpt", "value": "B"}})",
       "u:Q > a:A | a:B"},
      {R"({"instruction": "Q", "input": "I", "chosen": "A", "rejected": "B"})",
       "u:Q\nI > a:A | a:B"},
      {R"({"input": {"messages": [$Q], "parallel_tool_calls": true}, "preferred_output": [$A],)"
       R"( "non_preferred_output": [$B]})",
       "u:Q > a:A | a:B"}};
  for (const auto& [row, expected] : cases)
    EXPECT_EQ(read(with_messages(row), "use_dpo=true"), expected) << row;
}

constexpr const char* kKto = "use_dpo=true dpo.algo=kto ";

TEST_F(RowShapes, EachOfKtoGivesItsAnswerAndItsLabel) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"prompt": "Q", "completion": "A", "label": true})", R"("Q" > "A")"},
      {R"({"prompt": [$Q], "completion": [$B], "label": false})", "u:Q > a:B (bad)"},
      {R"({"instruction": "Q", "output": "B", "kto_tag": 0})", "u:Q > a:B (bad)"},
      {R"({"messages": [$Q, $A, $Q, $B], "label": "False"})", "u:Q a:A u:Q > a:B (bad)"},
      {R"({"question": "Q", "answer": "A", "history": [["q", "a"]], "label": 1})",
       "u:q a:a u:Q > a:A"}};
  for (const auto& [row, expected] : cases) {
    EXPECT_EQ(read(with_messages(row), kKto), expected) << row;
    EXPECT_TRUE(is_unpaired_preference(parse_ordered_json(with_messages(row)))) << row;
  }
  const std::string pair = R"({"prompt": "Q", "chosen": "A", "rejected": "B", "label": 0})";
  EXPECT_EQ(read(pair, kKto), R"("Q" > "A" | "B")");
  EXPECT_EQ(read(pair, kKto + std::string("train_data_columns=[prompt,chosen,rejected]")),
            R"("Q" > "A" | "B")");
  EXPECT_FALSE(is_unpaired_preference(parse_ordered_json(pair)));
  EXPECT_EQ(read("q;a;Thumb\nQ;A;up\nQ;B;down\n",
                 kKto + std::string("train_data_columns=[q,a,thumb]"), "rows.csv"),
            R"("Q" > "A"; "Q" > "B" (bad))");
}

TEST_F(RowShapes, ALabelIsReadAsPeopleWriteItOrRefused) {
  for (const char* cell : {"TRUE", " 1", "1.0", "1,0", "+1", "Yes", "good", "thumbs up", "WAHR"})
    EXPECT_EQ(parse_label(cell), true) << cell;
  for (const char* cell : {"False", "0", "0.0", "-1", "n", "Bad", "thumbs-down", "\U0001F44E"})
    EXPECT_EQ(parse_label(cell), false) << cell;
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"prompt": "Q", "completion": "A", "label": 0.5})", "'label' is 0.5"},
      {R"({"prompt": "Q", "completion": "A", "label": "maybe"})", "'label' is 'maybe'"},
      {R"({"prompt": "Q", "completion": "A", "label": null})", "'label' is blank"},
      {R"({"prompt": "Q", "completion": "A"})", "KTO needs the field 'label'"},
      {R"({"text": "T", "label": 1})", "[prompt,completion,label]"}};
  for (const auto& [row, cause] : cases) {
    EXPECT_THAT(refusal(row, kKto), HasSubstr(cause));
    EXPECT_FALSE(is_unpaired_preference(parse_ordered_json(row))) << row;
  }
  for (const char* keys : {"use_sft=true", "use_dpo=true"})
    EXPECT_THAT(refusal(R"({"prompt": "Q", "completion": "A", "label": 0})", keys),
                HasSubstr("dpo.algo=kto"));
}

TEST_F(RowShapes, NamingTwoFieldsDoesNotDropTheThird) {
  const std::string row = R"({"instruction": "Q", "input": "I", "output": "A"})";
  EXPECT_EQ(read(row, "use_sft=true train_data_columns=[instruction,output]"), R"("Q\nI" > "A")");
  EXPECT_EQ(read(row, "use_sft=true train_data_columns=[input,output]"), R"("Q\nI" > "A")");
  EXPECT_EQ(read(R"({"a": "Q", "b": "I", "c": "A"})", "use_sft=true train_data_columns=[a,b,c]"),
            R"("Q\nI" > "A")");
}

TEST_F(RowShapes, AFieldThatBearsOnTheTextIsUsedOrRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"question": "Q", "choices": ["x", "y"], "answer": "A"})", "'choices' bears on"},
      {R"({"instruction": "", "input": null, "output": "A"})", "the row has no prompt"},
      {R"({"question": "Q", "A": "x", "B": "y", "answer": "A"})", "'A' bears on"},
      {R"({"prompt": "Q", "completion": "A", "label": 0})", "'label' is false"},
      {R"({"messages": [$Q, $A], "context": "C"})", "'context' bears on"},
      {R"({"messages": [$Q, $A], "weight": 0.5})", "'weight' is neither 0 nor 1"},
      {R"({"prompt": "Q", "completion": "A", "label": false})", "'label' is false"},
      {R"({"prompt": "Q", "chosen": "A", "rejected": "B"})", "use_dpo=true"},
      {R"({"messages": "[{'role': 'user', 'content': 'Q'}]"})", "json.dumps"}};
  for (const auto& [row, message] : cases)
    EXPECT_THAT(refusal(with_messages(row)), mentions("rows.jsonl:1", message));
  EXPECT_EQ(read(cases[0].first, "use_sft=true ignored_data_columns=[choices]"), "u:Q > a:A");
}

TEST_F(RowShapes, ABlankPromptIsRefusedInEveryShape) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"prompt": " ", "completion": "A"})", "use_sft=true"},
      {R"({"a": "", "b": "A"})", "use_sft=true train_data_columns=[a,b]"},
      {R"({"prompt": "", "completion": "A", "label": 1})", kKto},
      {R"({"prompt": "", "chosen": "A", "rejected": "B"})", "use_dpo=true"},
      {R"({"question": null, "chosen": "A", "rejected": "B"})", "use_dpo=true"},
      {R"({"a": null, "b": "A", "c": "B"})", "use_dpo=true train_data_columns=[a,b,c]"}};
  for (const auto& [row, keys] : cases)
    EXPECT_THAT(refusal(row, keys), mentions("rows.jsonl:1", "the row has no prompt")) << row;
  // These answers hold their prompt.
  EXPECT_EQ(read(with_messages(R"({"prompt": "", "chosen": [$Q, $A], "rejected": [$Q, $B]})"),
                 "use_dpo=true"),
            "u:Q > a:A | a:B");
  EXPECT_EQ(read(R"({"prompt": null, "chosen": "QA", "rejected": "QB"})",
                 "use_dpo=true train_data_columns=[chosen,rejected]"),
            R"(null > "QA" | "QB")");
}

TEST_F(RowShapes, CellsOfCsvAndItemsOfAnArrayAreRowsToo) {
  EXPECT_EQ(read("Instruction;Input;Output\nQ;;A\nq;1,5;007\n", "use_sft=true", "rows.csv"),
            "u:Q > a:A; u:q\n1,5 > a:007");
  const std::string list = replace_all(with_messages("[$Q, $A]"), "\"", "\"\"");
  EXPECT_EQ(read("id,messages\n1,\"" + list + "\"\n", "use_sft=true", "rows.csv"), "> u:Q a:A");
  EXPECT_EQ(read(with_messages("[\n{\"messages\": [\n$Q,\n$A]}\n]"), "use_sft=true", "rows.json"),
            "> u:Q a:A");
}

TEST_F(RowShapes, ATablesPaddingNullsAreNotPartOfItsRows) {
  const auto all_of = [](const char* name) {
    OrderedJson rows;
    for (const Example& example : examples_in(fixture("tools/") + name, "use_sft=true"))
      rows.push_back({example.answers[0], example.variables});
    return Json::parse(rows.dump());
  };
  const Json written = all_of("rows.jsonl");
  ASSERT_EQ(written.size(), 2);
  EXPECT_EQ(written[1][0][1]["tool_calls"][0]["function"]["arguments"], Json({{"yarn", "wool"}}));
  EXPECT_EQ(all_of("rows.parquet"), written);
  EXPECT_EQ(all_of("exported.jsonl"), written);
  EXPECT_EQ(read(with_messages(R"({"messages": [$Q, {"role": "assistant", "tool_calls":)"
                               R"( [{"function": {"name": "f", "arguments": {"x": null}}}]}]})")),
            R"(> u:Q a:f{"x":null})");
}

// Each fixture has the fingerprint and the position after one row, and the text of the next.
TEST_F(RowShapes, ASavedRunReadsTheFieldsThatItBeganWith) {
  const std::string folder = source_path("tests/fixtures/data-fingerprints/");
  const Tokenizer tokenizer = Tokenizer::load(fixture("tuning/base"));
  for (const auto& [name, rows] : {std::pair("v2.json", "rows.jsonl"),
                                   {"v3.json", "rows.jsonl"},
                                   {"v3-blanks.json", "blanks.csv"},
                                   {"v4-blanks.json", "blanks.csv"}}) {
    const Config config =
        config_of("use_sft=true max_target_length=48 grain_train_files=" + folder + rows);
    const Json saved = read_json(folder + name);
    const std::string fingerprint = saved["data"]["fingerprint"];
    const auto source = make_source(data_options(config, Split::kTrain), tokenizer,
                                    Processes::alone(), fingerprint);
    EXPECT_EQ(parse_json(source->fingerprint())["version"], parse_json(fingerprint)["version"]);
    const Json& data = saved["data"];
    source->seek(
        {data["epoch"], data["window"], data["row"], data["cursors"].get<std::vector<int64_t>>()});
    EXPECT_EQ(source->next(1).value().field(Batch::kInputs), saved["next"].get<Tokens>()) << name;
  }
}

TEST_F(RowShapes, AMissingChatTemplateIsNoBadRecord) {
  const Config config =
      config_of("use_sft=true max_bad_records=9 grain_train_files=" +
                dir_.write("rows.jsonl", with_messages(R"({"messages": [$Q, $A]})")));
  dir_.write("tokenizer.json", contents_of(fixture("tuning/base/tokenizer.json")));
  dir_.write("tokenizer_config.json", R"({"bos_token": "<bos>", "eos_token": "<|eot|>"})");
  EXPECT_THAT(
      error_of([&] {
        make_source(data_options(config, Split::kTrain), Tokenizer::load(dir_.path()))->next(1);
      }),
      ::testing::AllOf(HasSubstr("no chat template"), Not(HasSubstr("max_bad_records"))));
}

}  // namespace
}  // namespace weft::testing
