#include "weft/decode/logits.h"

#include <algorithm>
#include <cmath>

#include "weft/graph/ops.h"

namespace weft {

Tensor summary_of(const Tensor& logits) {
  constexpr Axis kSummary{"summary"};
  constexpr Axis kAllLogits{"all_logits"};
  // Enough for the usual top_k of 50 or 64, beside ties and ids that only pad the vocabulary.
  constexpr int64_t kCandidates = 72;
  const Dim rows = logits.shape()[0];
  const Dim vocab = logits.shape()[1];
  const Tensor tokens = top_k(logits, vocab.axis, kSummary(std::min(kCandidates, vocab.size)));
  const Tensor values = take(merge_axes(logits, {rows.axis, vocab.axis}, kAllLogits), kAllLogits,
                             tokens + iota(rows) * static_cast<double>(vocab.size));
  const Tensor squares = broadcast_to(sum(logits * logits, {vocab.axis}), {rows, kSummary(1)});
  return move_last(concatenate({to_float(tokens), values, squares}, kSummary), {kSummary});
}

Logits Logits::after(int64_t tokens) const {
  Logits later = *this;
  later.row_ += tokens;
  return later;
}

Candidates Logits::candidates() const {
  if (summaries_.empty()) return {};
  const int64_t width = std::ssize(summaries_) / rows_->type().shape[0].size;
  const std::span<const float> own = summaries_.subspan(row_ * width, width);
  if (!std::isfinite(own.back())) return {};
  return {own.first(width / 2), own.subspan(width / 2, width / 2)};
}

// One row at a time, which the sampler then finds in the processor's cache.
std::span<const float> Logits::all() const {
  room_->resize(rows_->type().shape[1].size);
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(*room_));
  rows_->read(0, row_ * std::ssize(bytes), bytes);
  return *room_;
}

}  // namespace weft
