#include <unistd.h>

#include <iostream>
#include <utility>

#include "weft/base/log.h"
#include "weft/base/utf8.h"
#include "weft/cli/commands.h"
#include "weft/decode/chat.h"

namespace weft {
namespace {

// The reasoning goes to standard error, so that the output has only the answers.
void answer_line(ChatSession& session, std::string_view said, const LoadedModel& model) {
  bool is_reasoning = false;
  const auto end_reasoning = [&] {
    if (std::exchange(is_reasoning, false)) std::cerr << "\n\n";
  };
  const Ending ending = session.answer(said, [&](const Reply& piece) {
    is_reasoning |= !piece.reasoning.empty();
    std::cerr << piece.reasoning;
    if (!piece.content.empty()) end_reasoning();
    std::cout << piece.content << std::flush;
  });
  end_reasoning();
  std::cout << '\n' << std::flush;
  if (ending != Ending::kLimit) return;
  const bool has_own_limit = !model.options.request.max_length.is_set &&
                             (model.generation.max_new_tokens || model.generation.max_length);
  log_warning("the answer was cut off at {}{}", model.options.request.max_length.cited,
              has_own_limit ? ", or at the length in generation_config.json; set that key" : "");
}

}  // namespace

int chat_command(const ConfigSources& sources) {
  return run_decoding(sources, false, [](LoadedModel& model) {
    ChatSession session(model);
    const bool is_typed = ::isatty(STDIN_FILENO) != 0;
    if (is_typed) log_info("/reset starts again, and Ctrl-D ends");
    for (std::string line;
         std::cout << (is_typed ? "> " : "") << std::flush, std::getline(std::cin, line);) {
      const std::string_view said = trim(without_byte_order_mark(line));
      if (said == "/reset") session.reset();
      if (said.empty() || said == "/reset") continue;
      try {
        answer_line(session, said, model);
      } catch (const Error& error) {
        if (!is_typed) throw;
        log_line(LogLevel::kError, error.what());
      }
    }
    return 0;
  });
}

}  // namespace weft
