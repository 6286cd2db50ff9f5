#pragma once

#include "weft/backend/backend.h"
#include "weft/decode/sampling.h"

namespace weft {

// For each row of logits[rows, vocab]: its likeliest tokens, their logits, and the sum of all the
// squares, which shows whether they are finite.
Tensor summary_of(const Tensor& logits);

// The logits after one token of a step. They stay on the device unless all() asks for them.
class Logits {
 public:
  // The first row of `rows`. `summaries` are summary_of() them, or empty.
  Logits(const Buffer* rows, std::span<const float> summaries, std::vector<float>& room)
      : rows_(rows), summaries_(summaries), room_(&room) {}

  Logits after(int64_t tokens) const;
  // None without a summary, or if a logit is not finite.
  Candidates candidates() const;
  // They last until the next call for any token.
  std::span<const float> all() const;

 private:
  const Buffer* rows_;
  std::span<const float> summaries_;
  std::vector<float>* room_;
  int64_t row_ = 0;
};

}  // namespace weft
