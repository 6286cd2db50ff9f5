#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "weft/base/text.h"

// The fixed text that a template writes round the parts of an answer. Models vary the white space
// in and between markers, so it never counts in a match.
namespace weft::reply {

inline constexpr size_t kNowhere = std::string_view::npos;

std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

// Llama 3 may write it before a call, though its template does not.
inline constexpr std::string_view kPythonTag = "<|python_tag|>";

enum class Match { kNone, kCutOff, kWhole };

// If `text` starts with the whole marker, moves past it.
Match match(std::string_view& text, std::string_view marker);
inline bool take(std::string_view& text, std::string_view marker) {
  return match(text, marker) == Match::kWhole;
}
inline bool is_next(std::string_view text, std::string_view marker) { return take(text, marker); }
// Moves past as many of the marker's tags and other characters as are there.
void take_start_of(std::string_view& text, std::string_view marker);
// A name, an id or a key, which may be empty.
std::string_view take_word(std::string_view& text);

struct Found {
  size_t start;                         // The text's size if there is none.
  size_t end = kNowhere;                // Nowhere for one that the text's end cuts off.
  const std::string* marker = nullptr;  // Null unless it is whole.
};
// The earliest. If more text is to come, that may be one that has only begun.
Found find_marker(std::string_view text, const Strings& markers, bool is_last);

// A tag is like <think>, <|end|> or [ARGS]. Both are empty if there is none.
std::string_view first_tag(std::string_view text);
std::string_view last_tag(std::string_view text);
// The bytes with which both start, short of any part of a tag.
size_t shared_start(std::string_view a, std::string_view b);

// Moves past the value that starts `text`, and gives it as JSON, with its numbers as they were
// written, unless a double cannot hold them. It may be spelled in JSON or Python, with bare keys,
// or with strings between two of `quote`, which have no escapes. Nothing if it is malformed or cut
// off.
std::optional<std::string> take_literal(std::string_view& text, std::string_view quote = "");

// Whether it is within the limits of a request too, so that it can be sent back.
bool is_valid_json(std::string_view text);

}  // namespace weft::reply
