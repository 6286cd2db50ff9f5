#pragma once

#include <cstdio>
#include <string>

// What the module `editor` gives: editing and history for the lines of a terminal.
namespace weft {

class LineEditor {
 public:
  enum class Outcome { kLine, kInterrupted, kEnded };  // Enter, Ctrl-C and Ctrl-D.

  virtual ~LineEditor() = default;

  // Gives what had been typed, as UTF-8 with no line break. The history is never written to a file.
  virtual Outcome read(std::string& line) = 0;
};

// For the standard input, with its echo on `screen`. Null if it cannot start. The caller owns it.
using OpenLineEditor = LineEditor*(const char* prompt, std::FILE* screen);

}  // namespace weft
