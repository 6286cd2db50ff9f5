#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace weft {

// Of the character that starts with this byte of valid UTF-8.
constexpr size_t character_bytes(char first) {
  const auto byte = static_cast<unsigned char>(first);
  return byte < 0x80 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

// Takes the first character from valid UTF-8.
inline char32_t take_character(std::string_view& text) {
  const size_t length = character_bytes(text[0]);
  char32_t character = static_cast<unsigned char>(text[0]) & (length == 1 ? 0x7F : 0x7F >> length);
  for (size_t i = 1; i < length; ++i) character = character << 6 | (text[i] & 0x3F);
  text.remove_prefix(length);
  return character;
}

void append_character(std::string& text, char32_t character);

// Valid UTF-8 without its leading, or trailing, Unicode white space.
std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);
std::string_view last_character(std::string_view text);

// Puts U+FFFD for each stretch that is not UTF-8, as Python and Rust do.
std::string to_valid_utf8(std::string_view bytes);

std::string replace_all(std::string_view text, std::string_view old, std::string_view fresh);

// Byte-level vocabularies spell each byte as a printable character.
void append_as_printable(std::string& text, std::string_view bytes);
// The bytes that a token spells so, or else the token itself.
std::string from_printable(std::string_view token);

}  // namespace weft
