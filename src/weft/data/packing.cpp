#include "weft/data/packing.h"

#include <algorithm>

#include "weft/base/error.h"

namespace weft {

PackingOptions PackingOptions::from(const Config& config) {
  const int64_t length = config.integer("max_target_length");
  if (config.text("dataset_type") == "c4_mlperf")
    return {.length = length, .concatenates = true, .joins_documents = true};
  if (!config.flag("packing")) return {length, 1, config.flag("use_truncation")};
  const std::string& type = config.text("grain_packing_type");
  const bool joins = type == "concat_then_split" && !config.flag("reset_attention_mask");
  return {.length = length,
          .max_segments = joins ? 0 : config.integer("max_segments_per_seq"),
          .truncates = config.flag("use_truncation"),
          .fits_best = type == "best_fit",
          .concatenates = type == "concat_then_split",
          .joins_documents = joins,
          .scores_across = !config.flag("eod_mask_loss")};
}

bool PackedRow::has_room(int64_t count, const PackingOptions& options) const {
  return tokens + count <= options.length &&
         (options.max_segments <= 0 || std::ssize(segments) < options.max_segments);
}

int64_t PackedRow::add_piece(const Tokens& document, int64_t offset,
                             const PackingOptions& options) {
  const int64_t kept = options.kept_of(std::ssize(document));
  if (offset >= kept) fail("the data has changed since the position in it was saved");
  const int64_t end = std::min(kept, offset + options.length - tokens);
  if (segments.empty() || !options.joins_documents) segments.emplace_back();
  Tokens& segment = segments.back();
  const auto piece =
      segment.insert(segment.end(), document.begin() + offset, document.begin() + end);
  if (offset > 0 && options.piece_start) *piece = *options.piece_start;
  tokens += end - offset;
  if (end < kept) return end;
  dropped_tokens += std::ssize(document) - kept;
  if (!options.scores_across) unscored.push_back(tokens - 1);
  return 0;
}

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
  for (const int64_t place : unscored) batch.target_segments[row * batch.length + place] = 0;
  batch.dropped_tokens += dropped_tokens;
}

std::vector<PackedRow> pack_documents(const std::vector<Tokens>& documents,
                                      const PackingOptions& options) {
  std::vector<PackedRow> rows;
  size_t first_open = 0;
  const auto row_for = [&](int64_t tokens) -> PackedRow& {
    while (first_open < rows.size() && !rows[first_open].has_room(1, options)) ++first_open;
    PackedRow* best = nullptr;
    for (size_t i = first_open; i < rows.size() && (best == nullptr || options.fits_best); ++i) {
      if (rows[i].has_room(tokens, options) && (best == nullptr || rows[i].tokens > best->tokens))
        best = &rows[i];
    }
    return best != nullptr ? *best : rows.emplace_back();
  };
  for (const Tokens& document : documents) {
    const int64_t kept = options.kept_of(std::ssize(document));
    for (int64_t first = 0; first < kept; first += options.length) {
      const int64_t tokens = std::min(options.length, kept - first);
      PackedRow& row = row_for(tokens);
      row.segments.emplace_back(document.begin() + first, document.begin() + first + tokens);
      row.tokens += tokens;
      row.dropped_tokens += std::ssize(document) - kept;
    }
  }
  return rows;
}

std::vector<PackedRow> pack_first_fit(const std::vector<Tokens>& documents,
                                      const PackingOptions& options) {
  return pack_documents(documents, {options.length, options.max_segments, options.truncates});
}

}  // namespace weft
