#include "weft/plan/hlo/fields.h"

#include <cctype>
#include <charconv>
#include <cmath>

#include "weft/plan/hlo/module.h"

namespace weft::plan::hlo {
namespace {

bool is_in_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

std::string_view without_leading(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.size(), text.find_first_not_of(characters)));
}

}  // namespace

std::string_view after_key(std::string_view text, std::string_view key) {
  for (size_t at = text.find(key); at != std::string_view::npos; at = text.find(key, at + 1)) {
    if (at > 0 && is_in_word(text[at - 1])) continue;
    const std::string_view rest = without_leading(text.substr(at + key.size()), "\\\" ");
    if (rest.starts_with(':') || rest.starts_with('=')) return without_leading(rest.substr(1), " ");
  }
  return {};
}

std::string_view text_field(std::string_view text, std::string_view key) {
  const std::string_view rest = without_leading(after_key(text, key), "\\");
  if (!rest.starts_with('"')) return rest.substr(0, rest.find_first_of(",} \n"));
  const std::string_view value = between(rest, '"', '"');
  return value.substr(0, value.size() - (value.ends_with('\\') ? 1 : 0));
}

std::optional<double> number_field(std::string_view text, std::string_view key) {
  const std::string_view rest = without_leading(after_key(text, key), "\\\"");
  double value = 0;
  if (rest.empty() ||
      std::from_chars(rest.data(), rest.data() + rest.size(), value).ec != std::errc())
    return std::nullopt;
  constexpr double kLargest = 1e18;
  if (!(std::abs(value) <= kLargest)) fail("{} is over {}", key, kLargest);
  return value;
}

std::vector<int64_t> list_field(std::string_view text, std::string_view key) {
  const std::string_view rest = after_key(text, key);
  return integers_in(rest.starts_with('[') ? between(rest, '[', ']') : "");
}

std::vector<int64_t> integers_in(std::string_view text) {
  std::vector<int64_t> values;
  const char* end = text.data() + text.size();
  for (const char* at = text.data(); at != end;) {
    if (std::isdigit(static_cast<unsigned char>(*at)) == 0) {
      ++at;
      continue;
    }
    if (std::ssize(values) == kMaxWork / 8) fail("a list has over {} numbers", values.size());
    const auto [next, error] = std::from_chars(at, end, values.emplace_back());
    if (error != std::errc() || values.back() > kMaxArrayBytes) fail("a number is over 2^50");
    at = next;
  }
  return values;
}

std::string_view between(std::string_view text, char open, char close) {
  const size_t start = text.find(open);
  if (start == std::string_view::npos) return {};
  text.remove_prefix(start + 1);
  return text.substr(0, text.find(close));
}

}  // namespace weft::plan::hlo
