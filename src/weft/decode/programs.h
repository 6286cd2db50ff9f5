#pragma once

#include <compare>

#include "weft/models/decoder.h"
#include "weft/nn/mixed_adapters.h"
#include "weft/runtime/weights.h"

namespace weft {

// A program's sizes. Its one input is int32: the count of real tokens in a row; each row's start,
// its length and its batch slot; the tokens, and then their slots; each row's pages; with window
// pages, each row's start in them, each row's pages and the tokens' slots; the tokens whose logits
// are wanted; any pixels; and each row's adapter, if it has adapters.
struct StepShape {
  int64_t rows;
  int64_t length;
  int64_t pages;  // Of a row. 0 if every layer has window pages.
  int64_t logit_rows;
  int64_t pixels = 0;  // If any, the one row's tokens are just those of a tile with so many values.
  int64_t depth = 0;   // If not 0, only that layer of multi-token prediction runs.
  bool reports_inputs = false;
  int64_t argmax_vocab = 0;  // If not 0, the LM head is screened. See RowStep.
  int64_t window_pages = 0;
  bool has_adapters = false;

  bool has_all_logits() const { return logit_rows == rows * length; }
  int64_t window_words() const { return window_pages > 0 ? rows * (1 + length + window_pages) : 0; }
  int64_t feed_size() const {
    return 1 + rows * (3 + 2 * length + pages) + window_words() + logit_rows + pixels +
           (has_adapters ? rows : 0);
  }
  std::string feed_buffer() const { return "feed/" + std::to_string(feed_size()); }
  std::string logits_buffer() const { return "logits/" + std::to_string(logit_rows); }
  // Only where reading the logits is a download. See Logits.
  std::string summary_buffer() const { return "summary/" + std::to_string(logit_rows); }
  auto operator<=>(const StepShape&) const = default;
};

// One device's program. It keeps each token's state for the model's next layer of multi-token
// prediction, if there is one.
Program decoding_program(ModelOptions model, const Sharding& sharding, const WeightLayout& weights,
                         const CacheOptions& cache, const StepShape& shape,
                         const MixedAdapters& adapters);

// Whether only attention reads the KV cache, and in a way that lets a kernel leave it in its pages.
bool attends_in_place(const Program& program);

}  // namespace weft
