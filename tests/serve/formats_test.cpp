// Structured output, through the server and `weft decode`.
#include "support/server.h"
#include "support/text_run.h"

namespace weft::testing {
namespace {

class Formats : public TextRun {
 protected:
  static constexpr const char* kSchema =
      R"({"type": "object", "required": ["z", "a"], "additionalProperties": false,
          "properties": {"z": {"enum": ["é", 7]}, "a": {"type": "boolean"}}})";

  void SetUp() override {
    TextRun::SetUp();
    train("model", "steps=1");
    model_ =
        fmt::format(" {} max_target_length=512 chat_template_path={} ", dir_.path("model"),
                    dir_.write("t.jinja", "{% for m in messages %}{{ m.content }}{% endfor %}"));
  }

  static void expect_valid(const std::string& answer) {
    const OrderedJson value = parse_ordered_json(answer);
    EXPECT_TRUE(value.size() == 2 && value.begin().key() == "z" && value["a"].is_boolean() &&
                (value["z"] == "é" || value["z"] == 7))
        << answer;
  }

  std::string model_;
};

TEST_F(Formats, TheServerTakesEachClientsSpelling) {
  const Server server("serve" + model_, {});
  const auto post = [&](const std::string& fields) {
    return server.post(
        "/v1/chat/completions",
        R"({"messages": [{"role": "user", "content": "a"}], "seed": 1, "n": 2, )" + fields + "}");
  };
  const auto answer_to = [&](const std::string& fields) -> std::string {
    const Json reply = parse_json(post(fields).body);
    EXPECT_EQ(reply.at("choices")[1]["finish_reason"], "stop") << reply;
    return reply["choices"][1]["message"]["content"];
  };
  for (const char* form :
       {R"("response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": @}})",
        R"("response_format": {"type": "json_object", "schema": @})",
        R"("structured_outputs": {"json": @, "regex": null})", R"("guided_json": @)",
        R"("response_format": {"type": "text"}, "json_schema": @)"})
    expect_valid(answer_to(replace_all(form, "@", kSchema)));
  EXPECT_THAT(answer_to(R"("structured_outputs": {"choice": ["a b", "c"]})"),
              ::testing::AnyOf("a b", "c"));
  EXPECT_EQ(server.ask("/v1/completions",
                       {{"prompt", "a"}, {"guided_choice", {" b"}}})["choices"][0]["text"],
            " b");
  EXPECT_THAT(post(R"("response_format": {"type": "json_object"}, "max_tokens": 4)").body,
              HasSubstr(R"("content":"{)"));

  for (const auto& [fields, part] : std::vector<std::pair<std::string, std::string>>{
           {R"("response_format": "json")", "response_format: it must be an object"},
           {R"("response_format": {"type": "json_schema", "json_schema": {"type": "object"}})",
            "it must have"},
           {R"("guided_json": {"not": {}})", "guided_json: at #: the keyword"},
           {R"("json_schema": {"type": "text"})", "is no type"},
           {R"("json_schema": {"pattern": "("})", "json_schema: regex parse error"},
           {R"("structured_outputs": {"regex": "a+"})", "regex"},
           {R"("guided_choice": [1])", "a list of strings"},
           {R"("guided_choice": ["a"], "json_schema": {})", "send only one"}}) {
    const HttpResponse refusal = post(fields);
    EXPECT_EQ(refusal.status, 400) << fields;
    EXPECT_THAT(refusal.body, HasSubstr(part));
  }
}

TEST_F(Formats, DecodeTakesAFileOrChoicesAndFailsIfAnAnswerIsCutOff) {
  const std::string schema =
      " --schema " + dir_.write("s.json", std::string("\xEF\xBB\xBF") + kSchema + "\r\n");
  const Outcome rows = run_weft("decode" + model_ + "--input -" + schema, {}, "the cat\na dog\n");
  ASSERT_EQ(rows.status, 0) << rows.err;
  const Strings lines = split(trim(rows.out), '\n');
  ASSERT_EQ(lines.size(), 2);
  for (const std::string& line : lines) expect_valid(parse_json(line)["generated"]);
  EXPECT_THAT(run_weft("decode" + model_ + "--choice up --choice down prompt=a").out,
              ::testing::AnyOf("Input `a` -> `up`\n", "Input `a` -> `down`\n"));

  for (const char* input : {"prompt=a", "--input -"}) {
    const Outcome cut = run_weft("decode" + model_ + input + " --max-tokens 2" + schema, {}, "a\n");
    EXPECT_EQ(cut.status, 1);
    EXPECT_THAT(cut.err, mentions("cut off", "--max-tokens"));
  }
  EXPECT_THAT(run_weft("decode" + model_ + "--schema", {R"({"if": true})"}).err,
              mentions("--schema", "\"if\" is not enforced"));
}

}  // namespace
}  // namespace weft::testing
