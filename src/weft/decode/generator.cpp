#include "weft/decode/generator.h"

#include <numeric>

namespace weft {

Generator::Generator(Runner& runner, PlacedTiles tiles)
    : runner_(runner), pages_(runner.cache().pages), tiles_(std::move(tiles)) {
  std::iota(pages_.begin(), pages_.end(), 0);
}

std::span<const float> Generator::run(Wanted wanted) {
  RowStep row = runner_.next_step(tokens_, tiles_, length_, wanted);
  row.pages = pages_;
  const std::span<const float> logits = runner_.run({&row, 1}, wanted);
  length_ += std::ssize(row.tokens);
  return logits;
}

std::vector<float> Generator::feed(const Tokens& tokens) {
  std::span<const float> logits;
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  while (length_ < std::ssize(tokens_)) logits = run(Wanted::kLastLogits);
  return {logits.begin(), logits.end()};
}

void Generator::feed(std::span<const int32_t> tokens,
                     FunctionRef<void(int64_t, std::span<const float>)> visit) {
  const int64_t vocab = runner_.model().vocab;
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  for (int64_t done = 0; done < std::ssize(tokens);) {
    for (auto logits = run(Wanted::kAllLogits); !logits.empty(); logits = logits.subspan(vocab))
      visit(done++, logits.first(vocab));
  }
}

}  // namespace weft
