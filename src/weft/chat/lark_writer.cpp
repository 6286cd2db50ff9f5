#include "weft/chat/lark_writer.h"

#include "weft/base/error.h"
#include "weft/base/utf8.h"
#include "weft/chat/reply_markers.h"
#include "weft/grammar/lark.h"

namespace weft::reply {

std::string LarkWriter::new_name() { return fmt::format("r{}", ++names_); }

void LarkWriter::define(const std::string& head, const std::string& body) {
  constexpr int64_t kLargestGrammar = 2 << 20;
  text_ += fmt::format("{}: {}\n", head, body);
  if (std::ssize(text_) > kLargestGrammar)
    fail("the grammar would be larger than {}; send fewer tools, or smaller schemas",
         format_bytes(kLargestGrammar));
}

std::string LarkWriter::rule(const std::string& body) {
  std::string& name = rules_[body];
  if (name.empty()) define(name = new_name(), body);
  return name;
}

std::string LarkWriter::terminal(const std::string& pattern) {
  std::string& name = terminals_[pattern];
  if (name.empty()) define(name = to_upper(new_name()), pattern);
  return name;
}

std::string LarkWriter::then(const std::string& pattern, std::string_view marker) {
  const auto [entry, is_new] = markers_.try_emplace(std::string(marker));
  auto& [text, tokens] = entry->second;
  if (is_new) {
    const size_t start = find_special_token(marker, tokenizer_).start;
    if (start > 0) text = lark_string(marker.substr(0, start));
    if (start < marker.size()) tokens = lark_marker(marker.substr(start), tokenizer_);
  }
  const std::string lexeme = pattern.empty() ? text : terminal('(' + pattern + ") " + text);
  return std::string(trim(lexeme + ' ' + tokens));
}

std::string LarkWriter::excluding(const char* before, const Strings& markers) {
  const std::string blanks = terminal(kBlanks);
  Strings spellings;
  for (std::string_view marker : markers) {
    Strings characters;
    while (!(marker = trim_start(marker)).empty()) {
      const std::string_view character = marker.substr(0, character_bytes(marker[0]));
      characters.push_back(lark_string(character));
      marker.remove_prefix(character.size());
    }
    spellings.push_back(join(characters, ' ' + blanks + ' '));
  }
  const std::string any = any_of(spellings);
  if (any.empty()) return terminal(kAnyText);
  return terminal(fmt::format("{} & ~({} {} {})", kAnyText, before, any, kAnyBytes));
}

std::string LarkWriter::lacking(const Strings& markers) { return excluding(kAnyText, markers); }
std::string LarkWriter::not_starting(const Strings& markers) { return excluding(kBlanks, markers); }

std::string any_of(Strings choices) {
  std::erase(choices, "");
  return choices.empty() ? "" : '(' + join(choices, " | ") + ')';
}

}  // namespace weft::reply
