#pragma once

#include <compare>

#include "weft/models/decoder.h"
#include "weft/runtime/weights.h"

namespace weft {

enum class LogitsMode { kLastLogits, kAllLogits, kInputs };

// A program's sizes. Its one input is int32: the count of real tokens in a row; each row's length,
// and then its batch slot; the tokens, and then their slots; each row's pages; and any pixels.
struct StepShape {
  int64_t rows;
  int64_t length;
  int64_t pages;
  LogitsMode mode;
  int64_t pixels = 0;  // If any, the one row's tokens are just those of a tile with so many values.

  int64_t feed_size() const { return 1 + rows * (2 + 2 * length + pages) + pixels; }
  int64_t logit_rows() const { return rows * (mode == LogitsMode::kAllLogits ? length : 1); }
  std::string feed_buffer() const { return "feed/" + std::to_string(feed_size()); }
  std::string logits_buffer() const { return "logits/" + std::to_string(logit_rows()); }
  auto operator<=>(const StepShape&) const = default;
};

// One device's program.
Program decoding_program(ModelOptions model, const Sharding& sharding, const WeightLayout& weights,
                         const CacheOptions& cache, const StepShape& shape);

}  // namespace weft
