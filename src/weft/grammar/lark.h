#pragma once

#include "weft/base/text.h"
#include "weft/tokenizer/tokenizer.h"

// Writes parts of grammars in llguidance's dialect of Lark. A "rule" is the right side of one.
namespace weft {

// Matches this text, which must be UTF-8, in any tokens but special ones.
std::string lark_string(std::string_view text);
// The leftmost in a text, and of those the longest. If there is none, it starts at the text's end.
struct SpecialToken {
  size_t start;
  size_t size = 0;
  int32_t id = 0;
};
SpecialToken find_special_token(std::string_view text, const Tokenizer& tokenizer);
// As lark_string(), for a template's marker, in which a special token's text stands for that token.
std::string lark_marker(std::string_view text, const Tokenizer& tokenizer);

// One of the strings. Throws if they pass the limits. A chat's answer (`starts_text`) loses the
// white space round it, so there a choice that has some is refused.
std::string choice_rule(const Strings& choices, bool starts_text);

// What may go before the first rule of an answer: the space that some tokenizers put before a text,
// and drop when they decode it. Empty for the others.
std::string lark_opening(const Tokenizer& tokenizer);
// The grammar of an output that is nothing but this rule.
std::string lark_of_rule(std::string_view rule, const Tokenizer& tokenizer, bool starts_text);

}  // namespace weft
