#include <unistd.h>

#include <csignal>
#include <iostream>
#include <utility>

#include "weft/base/log.h"
#include "weft/base/stop_signal.h"
#include "weft/base/utf8.h"
#include "weft/cli/commands.h"
#include "weft/cli/line_editor.h"
#include "weft/decode/chat.h"
#include "weft/io/module.h"

namespace weft {
namespace {

constexpr const char* kChatPrompt = "> ";

struct AnswerStopped {
  int signal;
};

// For a machine without libedit, whose terminal then edits a line as it can.
class PlainLines final : public LineEditor {
 public:
  Outcome read(std::string& line) override {
    std::cerr << kChatPrompt;
    return std::getline(std::cin, line) ? Outcome::kLine : Outcome::kEnded;
  }
};

std::unique_ptr<LineEditor> open_line_editor() {
  try {
    auto* const open =
        reinterpret_cast<OpenLineEditor*>(module_entry("editor", "line editing needs libedit"));
    if (LineEditor* editor = open(kChatPrompt, ::isatty(STDOUT_FILENO) != 0 ? stdout : stderr))
      return std::unique_ptr<LineEditor>(editor);
  } catch (const Error& error) {
    log_warning("{}", error.what());
  }
  return std::make_unique<PlainLines>();
}

// The reasoning goes to standard error, so that the output has only the answers.
void answer_line(ChatSession& session, std::string_view said, const LoadedModel& model,
                 bool may_stop) {
  bool is_reasoning = false;
  const auto end_reasoning = [&] {
    if (std::exchange(is_reasoning, false)) std::cerr << "\n\n";
  };
  const Ending ending = session.answer(said, [&](const Reply& piece) {
    if (may_stop && StopSignal::received() != 0) throw AnswerStopped{StopSignal::received()};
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

int chat_by_pipe(LoadedModel& model) {
  ChatSession session(model);
  for (std::string line; std::getline(std::cin, line);) {
    const std::string_view said = trim(without_byte_order_mark(line));
    if (said == "/reset") {
      session.reset();
    } else if (!said.empty()) {
      answer_line(session, said, model, false);
    }
  }
  return 0;
}

int chat_by_terminal(LoadedModel& model) {
  const std::unique_ptr<LineEditor> editor = open_line_editor();
  ChatSession session(model);
  log_info("Ctrl-C stops an answer, /reset starts again, and Ctrl-D or /exit ends");
  for (std::string line;;) {
    const LineEditor::Outcome outcome = editor->read(line);
    const std::string_view said = trim(line);
    if (outcome == LineEditor::Outcome::kEnded) {
      std::cerr << '\n';
      return 0;
    }
    if (outcome == LineEditor::Outcome::kInterrupted) {
      if (said.empty()) log_info("Ctrl-D or /exit ends");
      continue;
    }
    if (contains({"/exit", "/quit", "/bye"}, said)) return 0;
    if (said == "/reset") session.reset();
    if (said.empty() || said == "/reset") continue;
    try {
      const StopSignal heeded;
      answer_line(session, said, model, true);
    } catch (const AnswerStopped& stop) {
      std::cout << '\n' << std::flush;
      if (stop.signal != SIGINT) return status_after_signal(stop.signal);
      log_info("stopped; the conversation goes on without that turn");
    } catch (const Error& error) {
      log_line(LogLevel::kError, error.what());
    }
  }
}

}  // namespace

int chat_command(const ConfigSources& sources) {
  return run_decoding(
      sources, [](const JobSpec&) { return int64_t{1}; },
      [](LoadedModel& model) {
        return ::isatty(STDIN_FILENO) != 0 ? chat_by_terminal(model) : chat_by_pipe(model);
      });
}

}  // namespace weft
