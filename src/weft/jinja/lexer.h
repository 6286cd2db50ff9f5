#pragma once

#include "weft/jinja/value.h"

namespace weft::jinja {

struct Token {
  enum Type { kText, kOpenPrint, kOpenTag, kClose, kWord, kSymbol, kLiteral, kEnd };

  Type type;
  int line;
  std::string spelling;
  Value value;  // Of text or a literal.
};

// Reads as Jinja does with trim_blocks and lstrip_blocks. The last token is kEnd. If it throws,
// `line` says where.
std::vector<Token> tokenize(std::string_view source, int& line);

}  // namespace weft::jinja
