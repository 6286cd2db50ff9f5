#pragma once

#include "weft/base/function_ref.h"
#include "weft/decode/runner.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft {

// Scores one document from its start, with all of a runner's KV cache to itself.
class SequenceScorer {
 public:
  // The tiles' places count from that start, and each tile's tokens are fed in one call.
  explicit SequenceScorer(Runner& runner, PlacedTiles tiles = {});

  // Appends `tokens`, and visits the logits after each, with its index among them.
  void feed(std::span<const int32_t> tokens,
            FunctionRef<void(int64_t, std::span<const float>)> visit);

 private:
  Runner& runner_;
  std::vector<int32_t> pages_;
  PlacedTiles tiles_;
  Tokens tokens_;
  int64_t length_ = 0;  // Of those, the ones that have been read.
};

}  // namespace weft
