#pragma once

#include "weft/base/text.h"

namespace weft {

// What may follow a command, such as "weft data inspect".
struct CommandWords {
  std::string command;
  Strings words;
  bool takes_keys = false;
};

std::string bash_completions(const std::vector<CommandWords>& commands);

}  // namespace weft
