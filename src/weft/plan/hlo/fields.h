#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

// Picks values out of an attribute's text. A backend_config may be JSON, JSON in an escaped string,
// or an MLIR dictionary, and JSON may quote its numbers; these read them all alike.
namespace weft::plan::hlo {

inline bool mentions(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

inline bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

// The text from the value of the first `key` on. Empty if there is no such key.
std::string_view after_key(std::string_view text, std::string_view key);

// A string without its quotes, or a bare word.
std::string_view text_field(std::string_view text, std::string_view key);
std::optional<double> number_field(std::string_view text, std::string_view key);
std::vector<int64_t> list_field(std::string_view text, std::string_view key);

// All the integers in `text`, whatever lies between them. Throws for one past 2^50.
std::vector<int64_t> integers_in(std::string_view text);

// From the first `open` to the `close` after it, without them.
std::string_view between(std::string_view text, char open, char close);

}  // namespace weft::plan::hlo
