#pragma once

#include <CLI/CLI.hpp>
#include <memory>

namespace weft {

// Writes help of 80 columns. A command's arguments, its examples (parted by " ; ") and its main
// keys are its row of configs/commands.tsv. Commands take the formatter that their parent has when
// they are added.
std::shared_ptr<CLI::FormatterBase> help_formatter();

}  // namespace weft
