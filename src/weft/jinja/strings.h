#pragma once

#include "weft/jinja/value.h"

// Python's operations on strings, for valid UTF-8. Each spends from the budget.
namespace weft::jinja {

enum class Ends { kLeft, kRight, kBoth };

bool is_space(char32_t character);
bool is_upper(char32_t character);
bool is_lower(char32_t character);
bool is_letter(char32_t character);
bool is_digit(char32_t character);
bool is_printable(char32_t character);

Values characters_of(std::string_view text, size_t most = SIZE_MAX);
std::string_view drop_characters(std::string_view text, size_t count);

// The offset in bytes, or npos. It takes linear time, which std::string::find does not promise.
size_t search(std::string_view text, std::string_view part);

// Without white space, or without `characters` if that is set.
std::string_view strip(std::string_view text, Ends ends, const Value& characters = {});
// At runs of white space, or at `separator` if that is set. A negative `most` is no limit.
Values split(std::string_view text, const Value& separator, int64_t most);
Values split_from_right(std::string_view text, const Value& separator, int64_t most);
Values split_lines(std::string_view text, bool keeps_ends);
std::string join(const Values& strings, std::string_view separator);
std::string replace(std::string_view text, const Value& old, std::string_view fresh, int64_t most);

std::string upper(std::string_view text);
std::string lower(std::string_view text);
// Upper case at the start and after each character that ends a word, and lower case elsewhere.
std::string capitalize(std::string_view text, bool (*ends_word)(char32_t) = nullptr);
std::string escape_html(const Value& value);

}  // namespace weft::jinja
