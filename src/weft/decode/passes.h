#pragma once

#include <algorithm>
#include <span>

#include "weft/decode/cache_size.h"
#include "weft/decode/programs.h"
#include "weft/grammar/token_mask.h"

// How a step's tokens are laid out for programs, whose shapes are static.
namespace weft {

// More tokens of a sequence.
struct RowStep {
  std::span<const int32_t> tokens;
  int64_t start;                   // The position of the first.
  std::span<const int32_t> pages;  // With room for these tokens.
  int32_t batch_slot;
  std::span<const uint8_t> pixels;  // If the tokens are those of a tile.
  int64_t logits = 1;               // So many of the last tokens need theirs.
  // If not 0, nothing is read but the argmax of the first so many of each token's logits.
  int64_t argmax_vocab = 0;
  // From the sequence's start, with -1 for those that these tokens no longer see. By default the
  // window pages are a ring, which suits a sequence whose `pages` are consecutive.
  std::span<const int32_t> window_pages;
  int32_t adapter = 0;                 // As a Request has it.
  const TokenMask* allowed = nullptr;  // If set, that argmax is among these, for its one token.
};

enum class Packing {
  kFlat,  // Each token is a row of one program, since attention reads the pages where they lie.
  // With the others, a row gathers its pages. So the short rows of decoding run together, and each
  // prefill chunk runs alone.
  kManySizes,  // Where compiling takes no time.
  kFewSizes,
  kPadded,  // One size for each kind, so that no sum's order depends on the batch.
};

struct StepLimits {
  static constexpr int64_t kScoredAtOnce = 64;  // Each has a whole vocabulary of logits.

  int64_t scored_chunk() const { return std::min(chunk, kScoredAtOnce); }
  int64_t longest_row() const { return std::max(chunk, 1 + draft_tokens); }

  Packing packing;
  int64_t batch_slots;
  int64_t chunk;
  int64_t pages;  // Of a sequence.
  int64_t page_tokens;
  int64_t draft_tokens;
  int64_t drafting_rows;   // The largest batch that may have drafts.
  bool needs_whole_tiles;  // As the Target says.
  bool needs_logits;       // Even where no row wants any.
  CacheSize cache;
  bool has_adapters = false;
};

// One run of a program.
struct Pass {
  struct Member {
    size_t row;         // Of the step.
    int64_t logit_row;  // Of the first logits that it wants.
    const TokenMask* allowed;
  };

  StepShape shape;
  std::vector<int32_t> feed;
  std::vector<Member> members;
};

std::vector<Pass> plan_passes(std::span<const RowStep> rows, const StepLimits& limits);
// A whole chunk that reports the inputs of its matmuls.
Pass reporting_pass(const RowStep& row, const StepLimits& limits);
// One row that is an image's tile, at any position.
StepShape tile_shape(int64_t tokens, int64_t pixels, const StepLimits& limits);
// Those that need the most memory, of the passes that decode and prefill text.
std::vector<StepShape> largest_shapes(const StepLimits& limits);

}  // namespace weft
