#include "weft/base/utf8.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "weft/base/error.h"

namespace weft {
namespace {

// Passes a character, or else the longest start of one, for which it gives a negative number.
UChar32 next_character(std::string_view bytes, size_t& at) {
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  UChar32 character = 0;
  U8_NEXT(data, at, bytes.size(), character);
  return character;
}

size_t valid_prefix(std::string_view bytes) {
  for (size_t at = 0; at < bytes.size();) {
    uint64_t eight = 0;
    if (bytes.size() - at >= sizeof eight) {
      // Every byte of training data comes through here, and most are ASCII.
      std::memcpy(&eight, bytes.data() + at, sizeof eight);
      if ((eight & 0x8080808080808080) == 0) {
        at += sizeof eight;
        continue;
      }
    }
    const size_t start = at;
    if (next_character(bytes, at) < 0) return start;
  }
  return bytes.size();
}

}  // namespace

std::string_view without_byte_order_mark(std::string_view bytes) {
  constexpr std::string_view kMark = "\uFEFF";
  return bytes.substr(bytes.starts_with(kMark) ? kMark.size() : 0);
}

std::string_view as_text(std::string_view bytes) {
  const size_t fault = std::min(valid_prefix(bytes), bytes.find('\0'));
  if (fault < bytes.size()) {
    fail(
        "this is not UTF-8 text (byte {} is 0x{:02X}); save it as UTF-8, and not as UTF-16 "
        "(\"Unicode\") or Windows-1252 (\"ANSI\")",
        fault + 1, static_cast<uint8_t>(bytes[fault]));
  }
  return without_byte_order_mark(bytes);
}

std::string_view as_text(std::string_view bytes, std::string_view where) {
  return with_context([&] { return as_text(bytes); }, "{}", where);
}

bool is_utf8(std::string_view bytes) { return valid_prefix(bytes) == bytes.size(); }

std::string to_valid_utf8(std::string_view bytes) {
  std::string text;
  while (true) {
    size_t at = valid_prefix(bytes);
    text += bytes.substr(0, at);
    if (at == bytes.size()) return text;
    next_character(bytes, at);
    text += "\uFFFD";
    bytes.remove_prefix(at);
  }
}

size_t valid_character_bytes(std::string_view bytes) {
  size_t length = 0;
  return bytes.empty() || next_character(bytes, length) < 0 ? 0 : length;
}

void append_character(std::string& text, char32_t character) {
  std::array<char, U8_MAX_LENGTH> bytes = {};
  size_t length = 0;
  U8_APPEND_UNSAFE(bytes, length, character);
  text.append(bytes.data(), length);
}

size_t character_count(std::string_view text) {
  return text.size() - std::ranges::count_if(text, is_continuation_byte);
}

size_t character_start(std::string_view text, size_t offset) {
  while (offset > 0 && offset < text.size() && is_continuation_byte(text[offset])) --offset;
  return offset;
}

std::string_view last_character(std::string_view text) {
  return text.substr(character_start(text, text.size() - 1));
}

}  // namespace weft
