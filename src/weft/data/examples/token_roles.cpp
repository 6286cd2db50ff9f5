#include "weft/data/examples/token_roles.h"

#include <algorithm>

#include "weft/base/utf8.h"

namespace weft {
namespace {

// Finds how many of a text's tokens lie before each of some rising offsets. Tokenizers normalize,
// and treat a text's start specially, so each stretch is encoded after some of what precedes it.
class TokenCounter {
 public:
  TokenCounter(std::string_view text, const Tokens& tokens, const Tokenizer& tokenizer,
               FunctionRef<Tokens(std::string_view)> encode)
      : text_(text), tokens_(tokens), tokenizer_(tokenizer), encode_(encode) {}

  int64_t tokens_before(size_t offset) {
    constexpr size_t kFirstContextBytes = 32;
    if (offset == text_.size()) return std::ssize(tokens_);
    std::optional<int64_t> count;
    for (size_t context = kFirstContextBytes; !count; context *= 4)
      count = count_from(character_start(text_, offset_ - std::min(context, offset_)), offset);
    offset_ = offset;
    count_ = *count;
    return count_ + tokens_within_rest();
  }

 private:
  // Nothing unless the stretch has fallen into step with the whole by the last offset.
  std::optional<int64_t> count_from(size_t first, size_t offset) {
    constexpr int64_t kTokensInStep = 2;
    constexpr int64_t kMostUnlikeAtEnd = 8;
    const Tokens stretch = encode_(text_.substr(first, offset - first));
    auto start = std::pair(stretch.begin(), tokens_.begin());
    int64_t known = 0;
    if (first > 0) {
      known = common_start(encode_(text_.substr(first, offset_ - first)), stretch);
      if (std::min(known, count_) < kTokensInStep) return std::nullopt;
      start = {stretch.begin() + known - kTokensInStep, tokens_.begin() + count_ - kTokensInStep};
    }
    const auto [here, there] =
        std::mismatch(start.first, stretch.end(), start.second, tokens_.end());
    if (first > 0 && (here < stretch.begin() + known || stretch.end() - here > kMostUnlikeAtEnd))
      return std::nullopt;
    rest_.assign(here, stretch.end());
    return there - tokens_.begin();
  }

  // White space at a text's end may be one token there, and several where a word follows.
  int64_t tokens_within_rest() const {
    const std::string rest = tokenizer_.decode(rest_);
    size_t taken = 0;
    int64_t count = 0;
    for (; taken < rest.size() && count_ + count < std::ssize(tokens_); ++count) {
      const std::string piece = tokenizer_.decode({tokens_[count_ + count]});
      if (piece.empty() || !std::string_view(rest).substr(taken).starts_with(piece)) break;
      taken += piece.size();
    }
    return count;
  }

  std::string_view text_;
  const Tokens& tokens_;
  const Tokenizer& tokenizer_;
  FunctionRef<Tokens(std::string_view)> encode_;
  size_t offset_ = 0;
  int64_t count_ = 0;  // Of the tokens that the text up to there shares with the whole.
  Tokens rest_;        // Its others.
};

}  // namespace

int64_t common_start(const Tokens& a, const Tokens& b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

TokenSequence tokenize_transcript(const Transcript& transcript, const Tokenizer& tokenizer,
                                  FunctionRef<Tokens(std::string_view)> encode) {
  TokenSequence sequence = {encode(transcript.text)};
  sequence.roles.assign(sequence.tokens.size(), TokenSequence::kContext);
  TokenCounter counter(transcript.text, sequence.tokens, tokenizer, encode);
  for (const TextSpan& span : transcript.scored) {
    const int64_t first = counter.tokens_before(span.begin);
    const int64_t end = std::max(first, counter.tokens_before(span.end));
    std::fill(sequence.roles.begin() + first, sequence.roles.begin() + end, TokenSequence::kScored);
  }
  return sequence;
}

}  // namespace weft
