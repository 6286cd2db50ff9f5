#include "weft/tokenizer/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "weft/base/text.h"

namespace weft {
namespace {

bool is_space(std::string_view text) {
  const char32_t character = take_character(text);
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(character));
  return (character >= '\t' && character <= '\r') || character == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

// A byte that prints in Latin-1 stands for itself, and the others are numbered from 256.
constexpr std::array<char32_t, 256> kPrintable = [] {
  std::array<char32_t, 256> characters = {};
  char32_t next = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool prints = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = prints ? byte : next++;
  }
  return characters;
}();

}  // namespace

void append_character(std::string& text, char32_t character) {
  std::array<uint8_t, 4> bytes = {};
  const auto count = utf8proc_encode_char(static_cast<int32_t>(character), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), count);
}

std::string_view last_character(std::string_view text) {
  size_t at = text.size() - 1;
  while ((text[at] & 0xC0) == 0x80) --at;
  return text.substr(at);
}

std::string_view without_leading_space(std::string_view text) {
  while (!text.empty() && is_space(text)) take_character(text);
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty() && is_space(last_character(text)))
    text.remove_suffix(last_character(text).size());
  return text;
}

std::string to_valid_utf8(std::string_view bytes) {
  if (is_utf8(bytes)) return std::string(bytes);
  std::string text;
  while (!bytes.empty()) {
    // The longest start that could still become a character.
    const size_t length = character_bytes(bytes[0]);
    size_t good = 1;
    while (good < std::min(length, bytes.size()) &&
           is_utf8(std::string(bytes.substr(0, good + 1)).append(length - good - 1, '\x80')))
      ++good;
    text += is_utf8(bytes.substr(0, good)) ? bytes.substr(0, good) : "\uFFFD";
    bytes.remove_prefix(good);
  }
  return text;
}

std::string replace_all(std::string_view text, std::string_view old, std::string_view fresh) {
  std::string result;
  result.reserve(text.size());
  for (size_t at = 0; !old.empty() && (at = text.find(old)) != std::string_view::npos;) {
    result.append(text.substr(0, at)).append(fresh);
    text.remove_prefix(at + old.size());
  }
  return result += text;
}

void append_as_printable(std::string& text, std::string_view bytes) {
  for (const char byte : bytes) {
    const char32_t character = kPrintable[static_cast<unsigned char>(byte)];
    if (character >= 0x80) text += static_cast<char>(0xC0 | character >> 6);
    text += static_cast<char>(character < 0x80 ? character : 0x80 | (character & 0x3F));
  }
}

std::string from_printable(std::string_view token) {
  std::string bytes;
  for (std::string_view rest = token; !rest.empty();) {
    const auto* found = std::ranges::find(kPrintable, take_character(rest));
    if (found == kPrintable.end()) return std::string(token);
    bytes += static_cast<char>(found - kPrintable.begin());
  }
  return bytes;
}

}  // namespace weft
