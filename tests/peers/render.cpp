// Takes a tokenizer, and template files, or none for the tokenizer's own. Renders each template
// with each line of the standard input as its variables. Writes '+' and the text, or '-' and the
// error, and then the byte 0xFF, which UTF-8 lacks.
//
// After --train, each line is a row for fine-tuning, and the text is JSON: its tokens, whether each
// is scored, and the tokens that end a turn.
#include <iostream>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/chat/chat_template.h"
#include "weft/chat/conversation.h"
#include "weft/data/examples/token_roles.h"
#include "weft/io/file.h"

namespace weft {
namespace {

std::string trained(const ChatTemplate& chat, const Tokenizer& tokenizer, const std::string& line) {
  OrderedJson row = parse_ordered_json(line);
  const Conversation conversation = Conversation::from({.messages = row["messages"],
                                                        .tools = row["tools"],
                                                        .variables = row["chat_template_kwargs"]});
  const TokenSequence sequence =
      tokenize_transcript(chat.transcript(conversation, {}), tokenizer,
                          [&](std::string_view text) { return chat.encode(text); });
  return dump_json(
      {{"ids", sequence.tokens}, {"mask", sequence.roles}, {"ends", chat.end_of_turn_tokens()}});
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  using namespace weft;
  Strings paths(argv + 1, argv + argc);
  const bool trains = std::erase(paths, "--train") > 0;
  const Tokenizer tokenizer = Tokenizer::load(paths.at(0));
  paths.erase(paths.begin());
  Strings inputs;
  for (std::string line; std::getline(std::cin, line);) inputs.push_back(line);
  for (const std::string& path : paths.empty() ? Strings(1) : paths) {
    std::optional<ChatTemplate> chat;
    for (const std::string& input : inputs) {
      try {
        if (!chat) {
          chat = path.empty() ? ChatTemplate::of(tokenizer)
                              : ChatTemplate(read_file(path, 64 << 20), path, tokenizer);
        }
        if (!chat) fail("the tokenizer has no template");
        const std::string text = trains ? trained(*chat, tokenizer, input) : chat->render(input);
        std::cout << '+' << text << '\xFF';
      } catch (const Error& error) {
        std::cout << '-' << error.what() << '\xFF';
      }
    }
  }
}
