// Line editing and history on libedit.
#include <histedit.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <clocale>
#include <utility>

#include "weft/cli/line_editor.h"

namespace weft {
namespace {

class EditLineEditor final : public LineEditor {
 public:
  EditLineEditor(EditLine* editor, const char* prompt) : editor_(editor), prompt_(prompt) {
    constexpr int kHistoryLines = 1000;
    // With what terminals send for Home, End, Delete, and Ctrl with an arrow.
    constexpr std::array<std::pair<const char*, const char*>, 8> kBindings = {
        {{"^C", "weft-interrupt"},
         {"^R", "em-inc-search-prev"},
         {"^W", "ed-delete-prev-word"},
         {"\\e[1~", "ed-move-to-beg"},
         {"\\e[4~", "ed-move-to-end"},
         {"\\e[3~", "ed-delete-next-char"},
         {"\\e[1;5C", "em-next-word"},
         {"\\e[1;5D", "ed-prev-word"}}};
    history(history_, &event_, H_SETSIZE, kHistoryLines);
    history(history_, &event_, H_SETUNIQUE, 1);
    el_set(editor_, EL_CLIENTDATA, this);
    el_set(editor_, EL_EDITOR, "emacs");
    el_set(editor_, EL_HIST, history, history_);
    el_set(editor_, EL_PROMPT, &EditLineEditor::prompt_of);
    el_set(editor_, EL_SIGNAL,
           1);  // It then restores the terminal before a signal ends the process.
    el_set(editor_, EL_ADDFN, "weft-interrupt", "Give up the line", &EditLineEditor::interrupt);
    for (const auto& [keys, action] : kBindings) el_set(editor_, EL_BIND, keys, action, nullptr);
    el_source(editor_, nullptr);
  }
  EditLineEditor(const EditLineEditor&) = delete;
  ~EditLineEditor() override {
    el_end(editor_);
    history_end(history_);
  }

  Outcome read(std::string& line) override {
    // Ctrl-C is read as a key, since any thread might be the one to get its signal.
    el_set(editor_, EL_PREP_TERM, 1);
    if (termios modes = {}; tcgetattr(STDIN_FILENO, &modes) == 0) {
      modes.c_cc[VINTR] = _POSIX_VDISABLE;
      tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    }
    int count = 0;
    const char* text = el_gets(editor_, &count);
    el_set(editor_, EL_PREP_TERM, 0);
    line = text == nullptr ? "" : text;
    if (line.ends_with('\n')) line.pop_back();
    if (std::exchange(is_interrupted_, false)) return Outcome::kInterrupted;
    if (text == nullptr) return Outcome::kEnded;
    if (!line.empty()) history(history_, &event_, H_ENTER, line.c_str());
    return Outcome::kLine;
  }

 private:
  static EditLineEditor& owner_of(EditLine* editor) {
    void* owner = nullptr;
    el_get(editor, EL_CLIENTDATA, &owner);
    return *static_cast<EditLineEditor*>(owner);
  }

  static char* prompt_of(EditLine* editor) { return owner_of(editor).prompt_.data(); }

  // The line then ends as it does on Enter, with the cursor below it.
  static unsigned char interrupt(EditLine* editor, int /*key*/) {
    owner_of(editor).is_interrupted_ = true;
    el_push(editor, "\n");
    return CC_NORM;
  }

  EditLine* editor_;
  std::string prompt_;
  History* history_ = history_init();
  HistEvent event_ = {};
  bool is_interrupted_ = false;
};

}  // namespace
}  // namespace weft

extern "C" weft::LineEditor* weft_editor(const char* prompt, std::FILE* screen) {
  // Models read UTF-8, and a container often has no locale set.
  if (std::setlocale(LC_CTYPE, "C.UTF-8") == nullptr) std::setlocale(LC_CTYPE, "");
  EditLine* editor = el_init("weft", stdin, screen, stderr);
  return editor == nullptr ? nullptr : new weft::EditLineEditor(editor, prompt);
}
