#pragma once

#include <vector>

#include "weft/data/batch.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft {

struct PackingOptions {
  int64_t length;
  int64_t max_segments;  // 0 or less: no limit.
  bool truncates;        // Otherwise a long document is split over rows.
};

struct PackedRow {
  std::vector<Tokens> segments;
  int64_t tokens = 0;
  int64_t dropped_tokens = 0;

  // Each token's target is the next of its segment; the last has none.
  void write_to(Batch& batch, int64_t row) const;
};

// Puts each document, in order, into the first row that has room for it.
std::vector<PackedRow> pack_first_fit(const std::vector<Tokens>& documents,
                                      const PackingOptions& options);

}  // namespace weft
