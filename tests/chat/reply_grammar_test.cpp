#include <set>

#include "support/errors.h"
#include "support/reply_templates.h"
#include "support/reply_walks.h"
#include "weft/chat/tool_prompt.h"
#include "weft/grammar/lark.h"
#include "weft/grammar/schema.h"
#include "weft/io/file.h"

namespace weft::testing {
namespace {

const OrderedJson kStrictTools = OrderedJson::parse(R"([
  {"type": "function", "function": {"name": "weave", "strict": true, "parameters": {
    "type": "object", "required": ["yarn", "rows"], "properties": {
      "yarn": {"type": "string", "minLength": 1},
      "rows": {"type": "integer", "minimum": 1, "maximum": 40},
      "code": {"enum": ["7", "None", "a b"]},
      "size": {"type": ["string", "integer", "null"], "maxLength": 4},
      "dyes": {"type": "array", "maxItems": 2, "items": {"$ref": "#/$defs/Dye"}}},
    "$defs": {"Dye": {"type": "object", "required": ["hue"], "additionalProperties": false,
                      "properties": {"hue": {"type": "string"}, "fast": {"type": "boolean"}}}}}}},
  {"type": "function", "function": {"name": "weave_on", "strict": true}}])");

// The same, written out by hand.
bool are_sound(const ToolCall& call) {
  Json arguments = parse_json(call.arguments);
  if (call.name != "weave") return call.name == "weave_on" && arguments.empty();
  const auto take = [](Json& object, const char* key, const Json& usual = {}) {
    Json value = object.value(key, usual);
    object.erase(key);
    return value;
  };
  const Json yarn = take(arguments, "yarn");
  const Json rows = take(arguments, "rows");
  const Json code = take(arguments, "code", "7");
  const Json size = take(arguments, "size");
  Json dyes = take(arguments, "dyes", Json::array());
  const auto is_dye = [&](Json& dye) {
    return dye.is_object() && take(dye, "hue").is_string() &&
           take(dye, "fast", true).is_boolean() && dye.empty();
  };
  const bool is_size = size.is_string() ? character_count(size.get<std::string>()) <= 4
                                        : size.is_null() || size.is_number();
  return arguments.empty() && yarn.is_string() && !yarn.get<std::string>().empty() &&
         rows.is_number_integer() && rows >= 1 && rows <= 40 &&
         (code == "7" || code == "None" || code == "a b") && is_size && dyes.is_array() &&
         dyes.size() <= 2 && std::all_of(dyes.begin(), dyes.end(), is_dye);
}

// A byte's tokens and few others; and the same with a special token for each of the markers.
const GrammarCompiler& reply_compiler(bool has_special_markers) {
  static const GrammarCompiler kPlain(Tokenizer::load(fixture("tuning/base")));
  static const GrammarCompiler kSpecial([] {
    Json file = read_json(fixture("tuning/base/tokenizer.json"));
    Json& added = file["added_tokens"];
    for (const std::string& text :
         split("<mull> </mull> <use> </use> <uses> </uses> [USE] [ID] [WITH] <q> </arg> <|on|> "
               "<|is|> <|over|> <|go|> <|assistant|> <|python_tag|>",
               ' ')) {
      Json token = added.back();
      token.update({{"id", token["id"].get<int>() + 1}, {"content", text}});
      added.push_back(std::move(token));
    }
    return Tokenizer(dump_json(file), "marked");
  }());
  return has_special_markers ? kSpecial : kPlain;
}

ReplyWalker walker_for(const std::string& format, ReplyRules rules,
                       bool has_special_markers = false) {
  if (format == "opened" || format == "unwritten") rules.reasoning = ReasoningState::kOpen;
  return {reply_formats().at(format), rules, reply_compiler(has_special_markers), {}};
}

bool admits(const std::string& format, const ReplyRules& rules, const std::string& text) {
  const auto under = [&](bool has_special_markers) {
    return walker_for(format, rules, has_special_markers)
        .admits(reply_compiler(has_special_markers).tokenizer().encode(text));
  };
  const bool is_admitted = under(false);
  EXPECT_EQ(under(true), is_admitted) << text;
  return is_admitted;
}

// Each is the same whether or not it is streamed.
std::vector<Reply> random_replies(const std::string& format, const ReplyRules& rules) {
  std::vector<Reply> replies;
  std::mt19937 random(3);
  for (const bool has_special_markers : {false, true}) {
    const ReplyWalker walker = walker_for(format, rules, has_special_markers);
    for (int walk = 0; walk < 8; ++walk) {
      const std::optional<std::string> text = walker.walk(random, 500);
      if (!text) continue;
      const Reply& whole = replies.emplace_back(walker.split(*text, false));
      const Reply streamed = walker.split(*text, true);
      EXPECT_TRUE(std::tie(whole.content, whole.reasoning, whole.tool_calls) ==
                  std::tie(streamed.content, streamed.reasoning, streamed.tool_calls))
          << *text;
      EXPECT_TRUE(std::ranges::all_of(whole.tool_calls, are_sound)) << *text;
    }
  }
  EXPECT_GE(replies.size(), 6);
  return replies;
}

class CallGrammars : public ::testing::TestWithParam<const char*> {};

INSTANTIATE_TEST_SUITE_P(Formats, CallGrammars,
                         ::testing::Values("tagged", "opened", "bare", "single", "listed", "named",
                                           "quoted", "python", "xml", "channels"),
                         [](const auto& format) { return format.param; });

TEST_P(CallGrammars, ARequiredCallComesBackWithSoundArguments) {
  std::set<std::string> names;
  for (const Reply& reply : random_replies(GetParam(), {{kStrictTools, {}, true}})) {
    EXPECT_EQ(reply.content, "");
    EXPECT_FALSE(reply.tool_calls.empty());
    for (const ToolCall& call : reply.tool_calls) names.insert(call.name);
  }
  EXPECT_EQ(names.size(), 2);
  for (const Reply& reply :
       random_replies(GetParam(), {{kStrictTools, Strings{"weave"}, true, false}})) {
    ASSERT_EQ(reply.tool_calls.size(), 1) << reply.content;
    EXPECT_EQ(reply.tool_calls[0].name, "weave");
  }
}

TEST_P(CallGrammars, FreeTextHidesNoUnsoundCall) { random_replies(GetParam(), {{kStrictTools}}); }

TEST_P(CallGrammars, AnAnswerIsCallsOrElseInItsFormat) {
  const std::string rule = json_rule(OrderedJson::parse(
      R"({"properties": {"name": {"type": "string"}}, "type": "object", "required": ["name"],
          "additionalProperties": false})"));
  for (const Reply& reply : random_replies(GetParam(), {{kStrictTools}, rule})) {
    const Json content = parse_json_or_null(reply.content);
    EXPECT_TRUE(reply.tool_calls.empty() ? content.is_object() && content["name"].is_string()
                                         : reply.content.empty())
        << reply.content;
  }
}

TEST(ReplyGrammars, ReasoningIsFreeAndOnlyTheContentIsHeld) {
  const ReplyRules rules = {.content = choice_rule({"warp", "weft"}, true)};
  for (const char* format : {"plain", "tagged", "opened", "removing", "channels"}) {
    for (const Reply& reply : random_replies(format, rules))
      EXPECT_THAT(reply.content, ::testing::AnyOf("warp", "weft")) << format;
  }
  EXPECT_TRUE(admits("tagged", rules, "<mull>\nnot {warp}\n</mull>\n\nweft"));
  EXPECT_TRUE(admits("opened", rules, "hm</mull>weft"));
  EXPECT_FALSE(admits("opened", rules, "weft"));
  EXPECT_TRUE(
      admits("channels", rules, "<|on|>mind<|is|>hm<|over|><|assistant|><|on|>last<|is|>weft"));
  EXPECT_FALSE(admits("tagged", {.content = rules.content, .reasoning = ReasoningState::kClosed},
                      "<mull>hm</mull>weft"));
}

TEST(ReplyGrammars, WhatATemplateWritesIsAdmitted) {
  const ReplyRules strict = {{kStrictTools}};
  const std::string arguments = R"({"yarn": "7", "rows": 2, "dyes": [{"hue": "red"}]})";
  const std::string call = R"({"name": "weave", "arguments": )" + arguments + '}';
  const std::map<std::string, std::string> written = {
      {"tagged", "<mull>hm</mull>\nFirst: <use>\n" + call + "\n</use>\n<use>" + call + "</use>\n"},
      {"bare", "<|python_tag|>" + call},
      {"listed", "[USE][" + call + ", " + call + ']'},
      {"named", "[USE]weave[ID]a1[WITH]" + arguments},
      {"quoted", "<use>do:weave{dyes:[{fast:true,hue:<q>\"<q>}],rows:2,yarn:<q>7<q>}</use>"},
      {"python", R"([weave(rows=2, size=None, yarn="7"), weave_on()])"},
      {"xml",
       "<uses><use=weave><arg=size>\n5th\n</arg><arg=rows>\n2\n</arg><arg=yarn>\n<b>\n\n</arg></"
       "use>"
       "<use=weave><arg=rows>\n2\n</arg><arg=yarn>\n7\n</arg><arg=size>\n5\n</arg></use></uses>"},
      {"channels", "<|on|>aside to=tools.weave <|constrain|><|is|>" + arguments}};
  for (const auto& [format, text] : written) {
    EXPECT_TRUE(admits(format, strict, text)) << text;
    EXPECT_FALSE(admits(format, strict, replace_all(text, "2", "41"))) << text;
    EXPECT_FALSE(admits(format, {{kStrictTools, Strings{"weave_on"}}}, text)) << text;
    // Only a strict tool is held to its schema, unless the call is required.
    const std::string loose = replace_all(text, "weave_on", "rest");
    EXPECT_TRUE(admits(format, {{kLoomTools}}, replace_all(loose, "2", "2.5"))) << text;
  }
  const std::string person = R"({"name": "Ada", "rows": []})";
  EXPECT_TRUE(admits("bare", strict, person));
  const ReplyRules either = {{kStrictTools}, json_rule({{"type", "object"}})};
  EXPECT_TRUE(admits("bare", either, person));
  EXPECT_TRUE(admits("bare", either, call));
  EXPECT_FALSE(admits("bare", either, R"({"name": "weave", "arguments": {}})"));
}

TEST(ReplyGrammars, StringsOutsideJsonKeepToTheirKeywords) {
  const auto rules = [](const std::string& schema) {
    OrderedJson tools = kStrictTools;
    tools[0]["function"]["parameters"] = {{"properties", {{"a", OrderedJson::parse(schema)}}}};
    return ReplyRules{{tools, {}, true}};
  };
  const auto takes = [&](const std::string& schema, const std::string& value) {
    return admits("xml", rules(schema),
                  "<uses><use=weave><arg=a>\n" + value + "\n</arg></use></uses>");
  };
  const std::string pattern = R"({"type": "string", "pattern": "^\\d+/[a|]$|x"})";
  EXPECT_TRUE(takes(pattern, "12/|") && takes(pattern, "axe"));
  EXPECT_FALSE(takes(pattern, "12/ab") || takes(pattern, "a12/a"));
  const std::string bounded = R"({"minLength": 3, "maxLength": 5000})";
  EXPECT_TRUE(takes(bounded, "a </arg b"));
  EXPECT_FALSE(takes(bounded, "a </arg> b") || takes(bounded, "ab") || takes(bounded, "[a]"));
  const std::string date = R"({"type": "string", "format": "date"})";
  EXPECT_TRUE(takes(date, "2024-02-29"));
  EXPECT_FALSE(takes(date, "2023-02-29") || takes(date, "2023-04-31"));

  const auto refusal = [&](const char* format, const std::string& schema) {
    return error_of([&] { walker_for(format, rules(schema)); });
  };
  EXPECT_THAT(refusal("xml", R"({"format": "ipv4"})"), mentions("weave", "'a'", "ipv4"));
  EXPECT_THAT(refusal("xml", R"({"minimum": 3})"), mentions("minimum"));
  EXPECT_THAT(refusal("quoted", R"({"prefixItems": [{}]})"), mentions("prefixItems"));
  EXPECT_THAT(refusal("tagged", R"({"not": {}})"), mentions("weave", "not"));
}

std::string tool_prompt_under(const std::string& source) {
  const ChatTemplate chat(source, "chat", reply_compiler(false).tokenizer());
  ReplyFormat format = ReplyFormat::of(chat);
  const ConversationSource given = {
      .messages = OrderedJson::parse(R"([{"role": "user", "content": "Go"},
        {"role": "assistant", "content": null, "tool_calls": [
          {"id": "a", "function": {"name": "rest", "arguments": "{\"n\":1}"}},
          {"id": "b", "function": {"name": "rest", "arguments": {"n": 2}}}]},
        {"role": "tool", "tool_call_id": "b", "content": "two"},
        {"role": "tool", "tool_call_id": "a", "content": "one"}])"),
      .tools = OrderedJson::array({kLoomTools[1]})};
  return ToolPrompt(chat, format).render(Conversation::from(given), [&](const Conversation& one) {
    return chat.prompt(one);
  });
}

TEST(ToolPrompts, ATemplateThatKnowsNoToolsGetsThemAsText) {
  const std::string instructions = R"(You may call these tools:
<tools>
{"type": "function", "function": {"name": "rest"}}
</tools>

Write each call in this form:
<tool_call>
{"name": "tool_name", "arguments": {"parameter": "value"}}
</tool_call>)";
  const std::string history = R"(Go;assistant:<tool_call>
{"name": "rest", "arguments": {"n": 1}}
</tool_call>
<tool_call>
{"name": "rest", "arguments": {"n": 2}}
</tool_call>;user:<tool_response>
one
</tool_response>
<tool_response>
two
</tool_response>;)";
  const std::string turn = "{{ m.role }}:{{ m.content }};{% endfor %}";
  EXPECT_EQ(tool_prompt_under("{% for m in messages %}" + turn),
            "system:" + instructions + ";user:" + history);
  EXPECT_EQ(tool_prompt_under("{% for m in messages if m.role != 'system' %}" + turn),
            "user:" + instructions + "\n\n" + history);
}

TEST(ToolPrompts, ATemplateOfSingleCallsGetsEachWithItsResult) {
  EXPECT_THAT(
      tool_prompt_under(reply_templates().at("single")),
      ::testing::EndsWith(
          R"({"n": 1}}<|eot|><|tool|>one<|eot|><|assistant|>)"
          R"({"name": "rest", "arguments": {"n": 2}}<|eot|><|tool|>two<|eot|><|assistant|>)"));
}

TEST(ToolPrompts, ATemplateThatListsNoToolsIsToldOfThemInItsOwnSyntax) {
  const std::string source = replace_all(reply_templates().at("named"), "{{ tools|tojson }}", "");
  EXPECT_THAT(tool_prompt_under(source),
              mentions("<|system|>You may call", R"([USE]tool_name[ID]0[WITH]{"parameter")",
                       R"([USE]rest[ID]b[WITH]{"n": 2})"));
}

}  // namespace
}  // namespace weft::testing
