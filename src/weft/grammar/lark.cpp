#include "weft/grammar/lark.h"

#include "weft/base/error.h"
#include "weft/base/utf8.h"
#include "weft/io/json.h"

namespace weft {

std::string lark_string(std::string_view text) {
  return replace_all(dump_json(text), "\x7F", "\\u007f");
}

SpecialToken find_special_token(std::string_view text, const Tokenizer& tokenizer) {
  SpecialToken found = {text.size()};
  for (const int32_t token : tokenizer.special_tokens()) {
    const std::string bytes = tokenizer.token_bytes(token);
    const size_t start = bytes.empty() ? text.npos : text.find(bytes);
    if (start < found.start || (start == found.start && bytes.size() > found.size))
      found = {start, bytes.size(), token};
  }
  return found;
}

std::string lark_marker(std::string_view text, const Tokenizer& tokenizer) {
  Strings parts;
  while (!text.empty()) {
    const auto [start, size, found] = find_special_token(text, tokenizer);
    if (start > 0) parts.push_back(lark_string(text.substr(0, start)));
    if (size > 0) parts.push_back(fmt::format("<[{}]>", found));
    text.remove_prefix(start + size);
  }
  return parts.empty() ? lark_string("") : join(parts, " ");
}

std::string choice_rule(const Strings& choices, bool starts_text) {
  constexpr size_t kMostChoices = 10'000;
  constexpr size_t kMostBytes = 512 << 10;
  if (choices.empty() || choices.size() > kMostChoices)
    fail("there must be from 1 to {} choices", kMostChoices);
  Strings quoted;
  size_t bytes = 0;
  for (const std::string& choice : choices) {
    if (choice.empty() || !is_utf8(choice)) fail("each choice must be UTF-8 text, and not empty");
    if (starts_text && trim(choice) != choice)
      fail("the choice \"{}\" starts or ends with white space; remove that", excerpt(choice));
    if ((bytes += choice.size()) > kMostBytes)
      fail("the choices may have {} in all", format_bytes(kMostBytes));
    quoted.push_back(lark_string(choice));
  }
  // As one lexeme of a grammar of its own, since the parser limits the alternatives of a rule.
  return fmt::format("%lark {{\nstart: CHOICE\nCHOICE: {}\n}}", join(quoted, " | "));
}

std::string lark_opening(const Tokenizer& tokenizer) {
  const Tokens word = tokenizer.encode("a");
  const bool drops_space = !word.empty() && tokenizer.token_bytes(word[0]).starts_with(' ') &&
                           !tokenizer.decode(word).starts_with(' ');
  return drops_space ? R"(" "? )" : "";
}

std::string lark_of_rule(std::string_view rule, const Tokenizer& tokenizer, bool starts_text) {
  return fmt::format("start: {}content\ncontent: {}\n", starts_text ? lark_opening(tokenizer) : "",
                     rule);
}

}  // namespace weft
