// Takes a tokenizer. Each line of the standard input has a template's path, a prompt, tools, and
// what a model wrote. Writes a line with that reply split whole, and a character at a time, and
// with the error that sending it back gives, or null.
#include <iostream>

#include "support/reply_pieces.h"
#include "weft/base/error.h"
#include "weft/chat/conversation.h"
#include "weft/chat/reply.h"
#include "weft/io/file.h"

namespace weft {
namespace {

Json parts_of(const Reply& reply) {
  Json calls = Json::array();
  for (const ToolCall& call : reply.tool_calls)
    calls.push_back({{"name", call.name}, {"arguments", parse_json(call.arguments)}});
  return {{"content", reply.content}, {"reasoning", reply.reasoning}, {"calls", calls}};
}

Json error_of_next_turn(const ChatTemplate& chat, const Reply& reply, const OrderedJson& tools) {
  OrderedJson messages = {
      {{"role", "user"}, {"content", "First?"}},
      {{"role", "assistant"}, {"content", reply.content}, {"reasoning_content", reply.reasoning}}};
  for (const ToolCall& call : reply.tool_calls) {
    const std::string id = fmt::format("call{:05}", messages.size());
    messages[1]["tool_calls"].push_back(
        {{"id", id}, {"function", {{"name", call.name}, {"arguments", call.arguments}}}});
    messages.push_back({{"role", "tool"}, {"tool_call_id", id}, {"content", "Done."}});
  }
  if (reply.tool_calls.empty()) messages.push_back({{"role", "user"}, {"content", "Next?"}});
  try {
    chat.prompt(Conversation::from({.messages = messages, .tools = tools}));
    return nullptr;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace
}  // namespace weft

int main(int /*argc*/, char** argv) {
  using namespace weft;
  const Tokenizer tokenizer = Tokenizer::load(argv[1]);
  std::string path;
  std::optional<ChatTemplate> chat;
  ReplyFormat format;
  for (std::string line; std::getline(std::cin, line);) {
    const OrderedJson input = parse_ordered_json(line);
    if (input["template"] != path) {
      path = input["template"];
      format = ReplyFormat::of(chat.emplace(read_text_file(path, 1 << 20), path, tokenizer));
    }
    std::string text = input["text"];
    for (const std::string& end : format.turn_ends)
      text.erase(std::min(text.find(end), text.size()));
    ReplySplitter splitter(format, input["prompt"].get<std::string>());
    if (!input["tools"].empty()) splitter.expect_calls_to(input["tools"]);
    const Reply reply = split_in_pieces(splitter, text, false);
    std::cout << dump_json({parts_of(reply), parts_of(split_in_pieces(splitter, text, true)),
                            error_of_next_turn(chat.value(), reply, input["tools"])})
              << '\n';
  }
}
