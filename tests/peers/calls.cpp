// Takes a tokenizer. Each line of the standard input has a template's path, a conversation, what
// its reply must keep to, and some replies. Writes a line that says which of those the grammar
// admits, with random replies that it admits and their splits; or else with the error.
#include <iostream>

#include "support/reply_walks.h"
#include "weft/base/error.h"
#include "weft/chat/tool_prompt.h"
#include "weft/grammar/schema.h"
#include "weft/io/file.h"

namespace weft::testing {
namespace {

Json parts_of(const Reply& reply) {
  Json calls = Json::array();
  for (const ToolCall& call : reply.tool_calls)
    calls.push_back(Json::array({call.name, call.arguments}));
  return {{"content", reply.content}, {"reasoning", reply.reasoning}, {"calls", calls}};
}

Json outcome_of(const OrderedJson& input, const GrammarCompiler& compiler) {
  const std::string path = input["template"];
  const ChatTemplate chat(read_text_file(path, 1 << 20), path, compiler.tokenizer());
  ReplyFormat format = ReplyFormat::of(chat);
  const std::string prompt =
      ToolPrompt(chat, format)
          .render(Conversation::from({.messages = input["messages"], .tools = input["tools"]}),
                  [&](const Conversation& conversation) { return chat.prompt(conversation); });
  Json outcome = {{"prompt", prompt}, {"admitted", Json::array()}, {"walks", Json::array()}};
  if (!input.contains("required")) return outcome;

  const ReplyRules rules = {.use = {.tools = input["tools"], .is_required = input["required"]},
                            .content = input.contains("format") ? json_rule(input["format"]) : "",
                            .reasoning = format.reasoning_after(prompt)};
  Tokens stops = chat.end_of_turn_tokens();
  std::ranges::copy(compiler.tokenizer().stop_tokens(), std::back_inserter(stops));
  const ReplyWalker walker(format, rules, compiler, stops);
  for (std::string text : input.value("replies", Strings())) {
    for (const std::string& end : format.turn_ends)
      text.erase(std::min(text.find(end), text.size()));
    Tokens tokens = chat.encode(text);
    tokens.erase(std::ranges::find_first_of(tokens, stops), tokens.end());
    outcome["admitted"].push_back(walker.admits(tokens));
  }
  std::mt19937 random(1);
  for (int walk = 0; walk < input["walks"]; ++walk) {
    if (const std::optional<std::string> text = walker.walk(random, 6000))
      outcome["walks"].push_back(
          {*text, parts_of(walker.split(*text, false)), parts_of(walker.split(*text, true))});
  }
  return outcome;
}

}  // namespace
}  // namespace weft::testing

int main(int /*argc*/, char** argv) {
  using namespace weft;
  const GrammarCompiler compiler(Tokenizer::load(argv[1]));
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << dump_json(testing::outcome_of(parse_ordered_json(line), compiler)) << '\n';
    } catch (const std::exception& error) {
      std::cout << dump_json({{"error", error.what()}}) << '\n';
    }
  }
}
