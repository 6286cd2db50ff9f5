#include "weft/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "weft/base/error.h"
#include "weft/base/utf8.h"
#include "weft/jinja/printing.h"

namespace weft::jinja {
namespace {

constexpr size_t kAbsent = std::string_view::npos;

bool is_between(char32_t character, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(character));
  return category >= first && category <= last;
}

bool is_cased(char32_t character) { return is_upper(character) || is_lower(character); }
char32_t first_of(std::string_view text) { return text.empty() ? 0 : take_character(text); }

std::string reversed(std::string_view text) {
  spend_on_scan(text.size());
  std::string result;
  for (; !text.empty(); text.remove_suffix(last_character(text).size()))
    result += last_character(text);
  return result;
}

std::string recased(std::string_view text, bool capitalizes, bool (*ends_word)(char32_t)) {
  spend_on_scan(text.size());
  std::string result;
  for (char32_t before = 0; !text.empty();) {
    const char32_t character = take_character(text);
    if (capitalizes && (result.empty() || (ends_word && ends_word(before)))) {
      append_character(result, utf8proc_totitle(static_cast<int32_t>(character)));
    } else if (character == U'İ') {
      result += "i\u0307";
    } else if (character == U'Σ' && is_cased(before) && !is_cased(first_of(text))) {
      result += "ς";
    } else {
      append_character(result, utf8proc_tolower(static_cast<int32_t>(character)));
    }
    before = character;
  }
  return result;
}

}  // namespace

bool is_space(char32_t c) {
  if (c < 0x80) return (c >= '\t' && c <= '\r') || (c >= 0x1C && c <= ' ');
  return c == 0x85 || is_between(c, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_upper(char32_t c) { return is_between(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LU); }
bool is_lower(char32_t c) { return is_between(c, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL); }
bool is_letter(char32_t c) { return is_between(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
bool is_digit(char32_t c) { return is_between(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND); }

bool is_printable(char32_t c) {
  return c == ' ' || is_between(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

Values characters_of(std::string_view text, size_t most) {
  Values characters;
  for (; !text.empty() && characters.size() < most; take_character(text))
    characters.emplace_back(text.substr(0, character_bytes(text[0])));
  return characters;
}

std::string_view drop_characters(std::string_view text, size_t count) {
  spend_steps(std::min(count, text.size()) / 32);
  for (; count > 0 && !text.empty(); --count) text.remove_prefix(character_bytes(text[0]));
  return text;
}

size_t search(std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
  if (part.size() > text.size()) return kAbsent;
  const void* found = memmem(text.data(), text.size(), part.data(), part.size());
  const size_t at = found ? static_cast<const char*>(found) - text.data() : kAbsent;
  spend_steps(1 + (std::min(at, text.size()) + part.size()) / 32);
  return at;
}

std::string_view strip(std::string_view text, Ends ends, const Value& characters) {
  const auto goes = [&](std::string_view character) {
    spend_steps(1);
    return characters.is_set() ? search(characters.text(), character) != kAbsent
                               : is_space(first_of(character));
  };
  while (ends != Ends::kRight && !text.empty() && goes(text.substr(0, character_bytes(text[0]))))
    take_character(text);
  while (ends != Ends::kLeft && !text.empty() && goes(last_character(text)))
    text.remove_suffix(last_character(text).size());
  return text;
}

Values split(std::string_view text, const Value& separator, int64_t most) {
  Values parts;
  if (separator.is_set()) {
    if (separator.text().empty()) fail("the separator is empty");
    for (size_t at = 0;
         std::ssize(parts) != most && (at = search(text, separator.text())) != kAbsent;) {
      parts.emplace_back(text.substr(0, at));
      text.remove_prefix(at + separator.text().size());
    }
    parts.emplace_back(text);
    return parts;
  }
  spend_on_scan(text.size());
  while (!(text = strip(text, Ends::kLeft)).empty()) {
    std::string_view rest = std::ssize(parts) == most ? "" : text;
    while (!rest.empty() && !is_space(first_of(rest))) take_character(rest);
    parts.emplace_back(text.substr(0, text.size() - rest.size()));
    text = rest;
  }
  return parts;
}

Values split_from_right(std::string_view text, const Value& separator, int64_t most) {
  Values parts =
      split(reversed(text), separator.is_set() ? reversed(separator.text()) : Value(), most);
  std::ranges::reverse(parts);
  for (Value& part : parts) part = reversed(part.text());
  return parts;
}

Values split_lines(std::string_view text, bool keeps_ends) {
  constexpr std::u32string_view kEnds = U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029";
  spend_on_scan(text.size());
  Values lines;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t length = text.size() - rest.size();
    if (rest.starts_with("\r\n")) rest.remove_prefix(1);
    if (kEnds.find(take_character(rest)) == kAbsent) continue;
    lines.emplace_back(text.substr(0, keeps_ends ? text.size() - rest.size() : length));
    text = rest;
  }
  if (!text.empty()) lines.emplace_back(text);
  return lines;
}

std::string join(const Values& strings, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < strings.size(); ++i) {
    if (i > 0) append(text, separator);
    append(text, strings[i].text());
  }
  return text;
}

std::string replace(std::string_view text, const Value& old, std::string_view fresh, int64_t most) {
  std::string result;
  const size_t length = old.text().size();
  for (int64_t count = 0; count != most; ++count) {
    // An empty string is found before each character, and at the end.
    size_t at = search(text, old.text());
    if (length == 0 && count > 0) at = text.empty() ? kAbsent : character_bytes(text[0]);
    if (at == kAbsent) break;
    append(result, text.substr(0, at));
    append(result, fresh);
    text.remove_prefix(at + length);
  }
  append(result, text);
  return result;
}

std::string upper(std::string_view text) {
  const std::string spelt_out = replace(text, "ß", "SS", -1);
  spend_on_scan(text.size());
  std::string result;
  for (text = spelt_out; !text.empty();)
    append_character(result, utf8proc_toupper(static_cast<int32_t>(take_character(text))));
  return result;
}

std::string lower(std::string_view text) { return recased(text, false, nullptr); }

std::string capitalize(std::string_view text, bool (*ends_word)(char32_t)) {
  return recased(text, true, ends_word);
}

std::string escape_html(const Value& value) {
  std::string text = str(value);
  if (value.is_markup()) return text;
  constexpr std::array<std::array<const char*, 2>, 5> kEntities = {
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}}};
  for (const auto& [character, entity] : kEntities) text = replace(text, character, entity, -1);
  return text;
}

}  // namespace weft::jinja
