#include "weft/tokenizer/comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "weft/tokenizer/codec.h"

namespace weft {
namespace {

// Such as <unused7>, <|reserved_special_token_2|> or [control_8], which tuned models rename.
bool is_reserved_token(const std::string& token) {
  if (token.empty()) return true;
  if (!token.starts_with('<') && !token.starts_with('[')) return false;
  const std::string name = to_lower(token);
  return std::ranges::any_of(
      std::array{"unused", "reserved", "control_", "special_", "dummy", "placeholder"},
      [&](const char* word) { return name.find(word) != std::string::npos; });
}

}  // namespace

std::optional<std::string> id_difference(const Tokenizer& first, const Tokenizer& second) {
  if (first.file_contents() == second.file_contents()) return std::nullopt;
  const Strings ours = read_codec(first.file_contents())->spellings();
  const Strings theirs = read_codec(second.file_contents())->spellings();
  for (size_t id = 0; id < std::min(ours.size(), theirs.size()); ++id) {
    if (ours[id] != theirs[id] && !is_reserved_token(ours[id]) && !is_reserved_token(theirs[id])) {
      return fmt::format("token {} is '{}' in the first and '{}' in the second", id,
                         excerpt(ours[id]), excerpt(theirs[id]));
    }
  }
  return std::nullopt;
}

}  // namespace weft
