#include "weft/cli/completions.h"

#include <fmt/format.h>

#include "weft/config/key_table.h"

namespace weft {
namespace {

// Bash splits key=value into three words. With nothing to offer, it completes a file's name.
constexpr const char* kBashScript = R"(_weft() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} command=weft key= offered= earlier
  local keys='{keys}'
  for earlier in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
    case "$command $earlier" in
      '{commands}') command+=" $earlier" ;;
    esac
  done
  if [[ $word == = ]]; then
    key=${{COMP_WORDS[COMP_CWORD-1]}} word=
  elif [[ ${{COMP_WORDS[COMP_CWORD-1]}} == = ]]; then
    key=${{COMP_WORDS[COMP_CWORD-2]}}
  fi
  case ${{key:-$command}} in
{cases}  esac
  # A model, or the file that a flag takes.
  case ${{COMP_WORDS[COMP_CWORD-1]}} in
    finetune|chat|decode|eval|serve|convert|-i|--input|-o|--output)
      [[ $word == -* || $word == *_* || $command == 'weft tokenizer'* ]] || offered= ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$offered" -- "$word")
  [[ ${{COMPREPLY[0]-}} != *= ]] || compopt -o nospace 2>/dev/null
  return 0
}}
complete -o default -F _weft weft
)";

}  // namespace

std::string bash_completions(const std::vector<CommandWords>& commands) {
  Strings names;
  std::string cases;
  const auto offer = [&](const std::string& after, const Strings& words, const char* more = "") {
    cases += fmt::format("    '{}') offered='{}'{} ;;\n", after, join(words, " "), more);
  };
  for (const CommandWords& own : commands) {
    names.push_back(own.command);
    offer(own.command, own.words, own.takes_keys ? "\" $keys\"" : "");
  }
  Strings keys;
  for (const Key& key : all_keys()) {
    if (key.kind != KeyKind::kSupported) continue;
    keys.push_back(key.name + '=');
    if (!key.runnable_choices.empty()) offer(key.name, key.runnable_choices);
    if (key.types == Strings{"bool"}) offer(key.name, {"true", "false"});
  }
  return fmt::format(kBashScript, fmt::arg("keys", join(keys, " ")),
                     fmt::arg("commands", join(names, "'|'")), fmt::arg("cases", cases));
}

}  // namespace weft
