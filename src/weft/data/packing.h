#pragma once

#include <utility>
#include <vector>

#include "weft/data/batch.h"
#include "weft/data/examples/tokenized_example.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft {

// The segments of a pair's two sequences. KTO's row is one segment, and has its label as the
// segment of its targets.
inline constexpr int32_t kChosenSegment = 1;
inline constexpr int32_t kRejectedSegment = 2;

struct PackingOptions {
  int64_t kept_of(int64_t tokens) const { return truncates ? std::min(length, tokens) : tokens; }

  int64_t length;
  int64_t max_segments;     // 0 or less: no limit.
  bool truncates;           // Otherwise a long document is split over rows.
  bool scores_cuts = true;  // A piece's last token has the first of the next piece as its target.
  bool fits_best = false;
  // Documents follow one another, and are cut wherever a row ends. The rest apply to that.
  bool concatenates = false;
  bool joins_documents = false;        // A row is then one segment.
  bool scores_across = true;           // In such a row, a document's last token has a target.
  std::optional<int32_t> piece_start;  // Replaces the first token after a cut.

  bool takes_examples = false;     // Each document is a TokenizedExample whose sequences fit a row.
  bool takes_pairs = false;        // Their two sequences share a row.
  bool counts_every_drop = false;  // Even if that takes an empty row.
  int64_t max_tiles = 0;           // Of their images.
};

struct PackedRow {
  std::vector<Tokens> segments;
  std::vector<int64_t> origins;  // Each document's or piece's place among those that were packed.
  int64_t tokens = 0;
  int64_t dropped_tokens = 0;
  int64_t dropped_examples = 0;
  std::vector<int64_t> unscored;                         // Places in the row.
  std::vector<int64_t> image_tokens;                     // So are these.
  std::vector<std::pair<int64_t, int32_t>> cut_targets;  // A piece's last place, and its target.
  Strings images;
  int64_t tiles = 0;
  bool is_undesirable = false;

  bool has_room(int64_t count, const PackingOptions& options) const;
  // Adds what fits of a document from `offset`. Returns where the rest starts, or 0 if none is
  // left.
  int64_t add_piece(const Tokens& document, int64_t offset, const PackingOptions& options);
  void add(TokenizedExample example);
  // Each token's target is the next of its segment; the last has none, unless it is at a cut.
  void write_to(Batch& batch, int64_t row) const;
};

// Puts each document, in order, into the first row that has room for it, or into the fullest.
std::vector<PackedRow> pack_documents(const std::vector<Tokens>& documents,
                                      const PackingOptions& options);

}  // namespace weft
