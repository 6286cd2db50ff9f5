#include "weft/data/packing.h"

#include <algorithm>

namespace weft {

void PackedRow::write_to(Batch& batch, int64_t row) const {
  int64_t at = row * batch.length;
  int32_t number = 0;
  for (const Tokens& segment : segments) {
    ++number;
    for (int32_t position = 0; position < std::ssize(segment); ++position, ++at) {
      batch.inputs[at] = segment[position];
      batch.positions[at] = position;
      batch.segments[at] = number;
      if (position + 1 == std::ssize(segment)) continue;
      batch.targets[at] = segment[position + 1];
      batch.target_segments[at] = number;
    }
  }
  batch.dropped_tokens += dropped_tokens;
}

std::vector<PackedRow> pack_first_fit(const std::vector<Tokens>& documents,
                                      const PackingOptions& options) {
  std::vector<PackedRow> rows;
  const auto has_room = [&](const PackedRow& row, int64_t tokens) {
    return row.tokens + tokens <= options.length &&
           (options.max_segments <= 0 || std::ssize(row.segments) < options.max_segments);
  };
  size_t first_open = 0;
  for (const Tokens& document : documents) {
    const int64_t kept =
        options.truncates ? std::min(options.length, std::ssize(document)) : std::ssize(document);
    for (int64_t first = 0; first < kept; first += options.length) {
      const int64_t tokens = std::min(options.length, kept - first);
      while (first_open < rows.size() && !has_room(rows[first_open], 1)) ++first_open;
      size_t index = first_open;
      while (index < rows.size() && !has_room(rows[index], tokens)) ++index;
      PackedRow& row = index < rows.size() ? rows[index] : rows.emplace_back();
      row.segments.emplace_back(document.begin() + first, document.begin() + first + tokens);
      row.tokens += tokens;
      row.dropped_tokens += std::ssize(document) - kept;
    }
  }
  return rows;
}

}  // namespace weft
