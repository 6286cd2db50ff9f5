#include "weft/decode/sequence_scorer.h"

#include <numeric>

namespace weft {

SequenceScorer::SequenceScorer(Runner& runner, PlacedTiles tiles)
    : runner_(runner), pages_(runner.cache().pages), tiles_(std::move(tiles)) {
  std::iota(pages_.begin(), pages_.end(), 0);
}

void SequenceScorer::feed(std::span<const int32_t> tokens,
                          FunctionRef<void(int64_t, std::span<const float>)> visit) {
  const int64_t vocab = runner_.model().vocab;
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  for (int64_t done = 0; done < std::ssize(tokens);) {
    RowStep row = runner_.next_step(tokens_, tiles_, length_, Wanted::kAllLogits);
    row.pages = pages_;
    length_ += std::ssize(row.tokens);
    for (auto logits = runner_.run({&row, 1}, Wanted::kAllLogits); !logits.empty();
         logits = logits.subspan(vocab))
      visit(done++, logits.first(vocab));
  }
}

}  // namespace weft
