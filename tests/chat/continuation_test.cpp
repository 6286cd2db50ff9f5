#include "weft/chat/continuation.h"

#include "support/errors.h"
#include "support/reply_templates.h"

namespace weft::testing {
namespace {

Continuation continued(const std::string& source, const OrderedJson& last,
                       bool of_reasoning = false) {
  static const Tokenizer kTokenizer = Tokenizer::load(fixture("tuning/base"));
  const ChatTemplate chat(source, "chat", kTokenizer);
  OrderedJson answer = {{"role", "assistant"}};
  answer.update(last);
  const OrderedJson messages = {{{"role", "user"}, {"content", "Hi"}}, answer};
  return continuation_of(Conversation::from({.messages = messages}), of_reasoning,
                         [&](const Conversation& whole) { return chat.prompt(whole, false); });
}

TEST(Continuation, ThePromptStopsWhereTheLastMessageDoes) {
  const auto templates = reply_templates();
  const std::string start = "<|user|>Hi<|eot|><|assistant|>";
  EXPECT_EQ(continued(templates.at("plain"), {{"content", "Hi "}}).prompt, start + "Hi ");
  EXPECT_EQ(continued(templates.at("plain"), {{"content", ""}}).prompt, start);
  EXPECT_EQ(
      continued(template_writing("{{ m.content|trim }}<|eot|>"), {{"content", " Hi "}}).prompt,
      start + "Hi");
  const OrderedJson thought = {{"reasoning_content", "hm"}, {"content", ""}};
  EXPECT_EQ(continued(templates.at("tagged"), thought).prompt, start + "<mull>\nhm\n</mull>\n");
  EXPECT_EQ(continued(templates.at("tagged"), thought, true).prompt, start + "<mull>\nhm");
}

TEST(Continuation, WhatTheTemplateWouldLoseIsRefused) {
  const auto refusal = [](const char* name, const std::string& last, bool of_reasoning) {
    return error_of(
        [&] { continued(reply_templates().at(name), parse_ordered_json(last), of_reasoning); });
  };
  EXPECT_THAT(refusal("removing", R"({"content": "[THINK]a[/THINK]b"})", false), mentions("drops"));
  EXPECT_THAT(refusal("plain", R"({"reasoning_content": "a"})", true), mentions("drops"));
  EXPECT_THAT(refusal("tagged", R"({"content": "a"})", true), mentions("no content"));
  EXPECT_THAT(refusal("tagged", R"({"tool_calls": [{"name": "f"}]})", false), mentions("calls"));
}

TEST(Continuation, TheReplyIsSplitFromWhereItStands) {
  struct Case {
    std::string name;
    std::string field;
    std::string begun;
    std::string rest;
    std::string reasoning;
    std::string content;
  };
  const std::string channel = " b<|over|><|assistant|><|on|>last<|is|>c";
  for (const Case& one :
       std::vector<Case>{{"tagged", "content", "a", " b </mull>", "", " b </mull>"},
                         {"tagged", "content", "a", "<mull>b", "", "<mull>b"},
                         {"tagged", "content", "", "<mull>b</mull> c", "b", "c"},
                         {"tagged", "content", "<mull>\n", "b</mull> c", "b", "c"},
                         {"tagged", "content", "<mull>\na", " b\n</mull>\nc", " b", "c"},
                         {"tagged", "content", "<mull>a</mull>", "\nb", "", "b"},
                         {"tagged", "content", "<mull>a</mull>b", " c", "", " c"},
                         {"opened", "content", "a", " b", "", " b"},
                         {"opened", "reasoning_content", "a", " b</mull>c", " b", "c"},
                         {"channels", "content", "a", " b", "", " b"},
                         {"channels", "reasoning_content", "a", channel, " b", "c"}}) {
    const bool of_reasoning = one.field != "content";
    const Continuation start =
        continued(reply_templates().at(one.name), {{one.field, one.begun}}, of_reasoning);
    ReplySplitter splitter(reply_formats().at(one.name), start.prompt);
    splitter.resume(start.begun, of_reasoning);
    Reply reply;
    for (const char letter : one.rest) reply.append(splitter.add({&letter, 1}));
    reply.append(splitter.finish(true));
    EXPECT_EQ(reply.reasoning, one.reasoning) << one.name << ": " << one.begun;
    EXPECT_EQ(reply.content, one.content) << one.name << ": " << one.begun;
  }
}

}  // namespace
}  // namespace weft::testing
