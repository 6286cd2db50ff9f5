// Takes a tokenizer, and template files, or none for the tokenizer's own. Renders each template
// with each line of the standard input as its variables. Writes '+' and the text, or '-' and the
// error, and then the byte 0xFF, which UTF-8 lacks.
#include <iostream>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/chat/chat_template.h"
#include "weft/io/file.h"

int main(int argc, char** argv) {
  using namespace weft;
  const Tokenizer tokenizer = Tokenizer::load(argv[1]);
  Strings inputs;
  for (std::string line; std::getline(std::cin, line);) inputs.push_back(line);
  for (const std::string& path : argc > 2 ? Strings(argv + 2, argv + argc) : Strings(1)) {
    std::optional<ChatTemplate> chat;
    for (const std::string& variables : inputs) {
      try {
        if (!chat) {
          chat = path.empty() ? ChatTemplate::of(tokenizer)
                              : ChatTemplate(read_file(path, 64 << 20), path, tokenizer);
        }
        if (!chat) fail("the tokenizer has no template");
        const std::string text = chat->render(variables);
        std::cout << '+' << text << '\xFF';
      } catch (const Error& error) {
        std::cout << '-' << error.what() << '\xFF';
      }
    }
  }
}
