#pragma once

#include <algorithm>

#include "weft/data/source.h"

namespace weft {

// Packs documents into rows, a window at a time. Each subclass is an order of the documents.
class PackedSource : public BatchSource {
 public:
  std::optional<Batch> next(int64_t rows) final {
    if (!reach_row()) return std::nullopt;
    Batch batch(rows, packing_.length);
    for (int64_t row = 0; row < rows && reach_row(); ++row)
      rows_[position_.row++].write_to(batch, row);
    return batch;
  }

 protected:
  // A legacy run is one that the first release began, when the token after a cut was no target.
  PackedSource(const PackingOptions& packing, bool is_legacy) : packing_(packing) {
    if (is_legacy) packing_.scores_cuts = false;
  }

  // Loads windows until the position is at a row, unless the data ends.
  virtual bool reach_row() = 0;

  // For each of the window's documents, whether any of it lies before the position.
  std::vector<bool> documents_read(size_t documents) const {
    std::vector<bool> is_read(documents);
    for (int64_t row = 0; row < std::min(position_.row, std::ssize(rows_)); ++row) {
      for (const int64_t origin : rows_[row].origins) is_read[origin] = true;
    }
    return is_read;
  }

  PackingOptions packing_;
  DataPosition position_;
  bool is_loaded_ = false;
  std::vector<PackedRow> rows_;  // Of the window, once it is loaded.
};

}  // namespace weft
