#include "weft/decode/text_stream.h"

#include <algorithm>

#include "weft/base/utf8.h"

namespace weft {
namespace {

// Stands for bytes that are no whole character.
constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";
constexpr size_t kLongestCharacter = 4;  // In bytes, and so in tokens.

// What the tokens from `first` on add to the text of those before them.
std::string added_text(const Tokenizer& tokenizer, const Tokens& tokens, size_t first) {
  const std::string before =
      to_valid_utf8(tokenizer.decode({tokens.begin(), tokens.begin() + first}));
  const std::string all = to_valid_utf8(tokenizer.decode(tokens));
  const auto parting = std::mismatch(before.begin(), before.end(), all.begin(), all.end()).second;
  return all.substr(character_start(all, parting - all.begin()));
}

}  // namespace

TextStream::TextStream(const Tokenizer& tokenizer, const Tokens& before, Strings stops)
    : tokenizer_(tokenizer), stops_(std::move(stops)) {
  std::erase(stops_, "");
  settled_ = std::min(before.size(), 2 * kLongestCharacter);
  window_.assign(before.end() - settled_, before.end());
  // A window that starts inside a character would spoil the characters after it.
  while (settled_ > 1 &&
         to_valid_utf8(tokenizer.decode(window_)).starts_with(kReplacementCharacter)) {
    window_.erase(window_.begin());
    --settled_;
  }
}

std::string TextStream::add(int32_t token, bool may_stop) {
  constexpr size_t kMostHeld = 16 * kLongestCharacter;
  window_.push_back(token);
  const std::string fresh = added_text(tokenizer_, window_, settled_);
  if ((fresh.empty() || fresh.ends_with(kReplacementCharacter)) &&
      window_.size() - settled_ < kMostHeld)
    return "";
  window_.erase(window_.begin(), window_.begin() + settled_);
  settled_ = window_.size();
  return release(fresh, may_stop, false);
}

std::string TextStream::finish(bool may_stop) {
  if (has_stopped_) return "";
  return release(added_text(tokenizer_, window_, settled_), may_stop, true);
}

std::string TextStream::release(const std::string& fresh, bool may_stop, bool is_last) {
  const size_t searched = held_.size();
  held_ += fresh;
  size_t end = std::string::npos;
  for (const std::string& stop : stops_) {
    if (may_stop)
      end = std::min(end, held_.find(stop, searched - std::min(searched, stop.size() - 1)));
  }
  has_stopped_ = end != std::string::npos;
  if (!has_stopped_) {
    const auto may_begin_here = [&](const std::string& stop) {
      return stop.starts_with(std::string_view(held_).substr(end));
    };
    for (end = is_last ? held_.size() : 0;
         end < held_.size() && std::ranges::none_of(stops_, may_begin_here);)
      ++end;
  }
  std::string text = held_.substr(0, end);
  held_.erase(0, end);
  return text;
}

}  // namespace weft
