#include "weft/data/packing.h"

#include <algorithm>
#include <utility>

#include "weft/base/error.h"

namespace weft {
namespace {

// The parts of an example that may go into different rows.
std::vector<TokenizedExample> row_by_row(TokenizedExample example, bool is_pair) {
  std::vector<TokenizedExample> parts;
  if (is_pair || example.sequences.size() == 1) {
    if (!example.sequences.empty()) parts.push_back(std::move(example));
    return parts;
  }
  for (TokenSequence& sequence : example.sequences)
    parts.emplace_back().sequences.push_back(std::move(sequence));
  return parts;
}

}  // namespace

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
  const bool is_only_context = options.scores_cuts && offset + 1 == kept;
  if (offset > 0 && options.piece_start && !is_only_context) *piece = *options.piece_start;
  tokens += end - offset;
  if (end < kept) {
    if (options.scores_cuts) cut_targets.emplace_back(tokens - 1, document[end]);
    // A last token in a segment of its own would have no target.
    if (!options.scores_cuts || options.joins_documents || end + 1 < kept) return end;
  } else if (!options.scores_across) {
    unscored.push_back(tokens - 1);
  } else if (options.scores_cuts && options.joins_documents && tokens == options.length &&
             tokens > 1 && kept > 1) {
    return kept - 1;  // It starts the next row too, where the next document's first is its target.
  }
  dropped_tokens += std::ssize(document) - kept;
  return 0;
}

void PackedRow::add(TokenizedExample example) {
  for (auto& [own, roles] : example.sequences) {
    for (int64_t i = 0; i < std::ssize(own); ++i) {
      if (roles[i] == TokenSequence::kUndesirable) {
        is_undesirable = true;
        continue;
      }
      if (i > 0 && roles[i] != TokenSequence::kScored) unscored.push_back(tokens + i - 1);
      if (roles[i] == TokenSequence::kImage) image_tokens.push_back(tokens + i);
    }
    tokens += std::ssize(segments.emplace_back(std::move(own)));
  }
  std::ranges::move(example.images, std::back_inserter(images));
  tiles += example.tiles;
}

void PackedRow::write_to(Batch& batch, int64_t row) const {
  const auto row_of = [&](const char* name) { return &batch.field(name)[row * batch.length]; };
  int32_t* inputs = row_of(Batch::kInputs);
  int32_t* positions = row_of(Batch::kPositions);
  int32_t* segment_ids = row_of(Batch::kSegments);
  int32_t* targets = row_of(Batch::kTargets);
  int32_t* target_segments = row_of(Batch::kTargetSegments);
  int32_t* image_places = row_of(Batch::kImagePlaces);
  int64_t at = 0;
  int32_t number = 0;
  for (const Tokens& segment : segments) {
    ++number;
    for (int32_t position = 0; position < std::ssize(segment); ++position, ++at) {
      inputs[at] = segment[position];
      positions[at] = position;
      segment_ids[at] = number;
      if (position + 1 == std::ssize(segment)) continue;
      targets[at] = segment[position + 1];
      target_segments[at] = is_undesirable ? kRejectedSegment : number;
    }
  }
  for (const auto& [place, target] : cut_targets) {
    targets[place] = target;
    target_segments[place] = segment_ids[place];
  }
  for (const int64_t place : unscored) target_segments[place] = 0;
  for (int32_t i = 0; i < std::ssize(image_tokens); ++i) image_places[image_tokens[i]] = i + 1;
  batch.images[row] = images;
  batch.dropped_tokens += dropped_tokens;
  batch.dropped_examples += dropped_examples;
}

std::vector<PackedRow> pack_documents(const std::vector<Tokens>& documents,
                                      const PackingOptions& options) {
  std::vector<PackedRow> rows;
  size_t first_open = 0;
  const auto row_for = [&](int64_t tokens, int64_t tiles = 0) -> PackedRow& {
    while (first_open < rows.size() && !rows[first_open].has_room(1, options)) ++first_open;
    PackedRow* best = nullptr;
    for (size_t i = first_open; i < rows.size() && (best == nullptr || options.fits_best); ++i) {
      if (rows[i].has_room(tokens, options) && rows[i].tiles + tiles <= options.max_tiles &&
          (best == nullptr || rows[i].tokens > best->tokens))
        best = &rows[i];
    }
    return best != nullptr ? *best : rows.emplace_back();
  };
  if (options.takes_examples) {
    int64_t dropped = 0;
    int64_t left_out = 0;
    for (int64_t index = 0; index < std::ssize(documents); ++index) {
      if (documents[index].empty()) continue;  // A bad record that is skipped.
      TokenizedExample example = TokenizedExample::from_words(documents[index]);
      dropped += example.dropped_tokens;
      left_out += example.sequences.empty() ? 1 : 0;
      for (TokenizedExample& part : row_by_row(std::move(example), options.takes_pairs)) {
        PackedRow& row = row_for(std::ssize(part.sequences[0].tokens), part.tiles);
        row.dropped_tokens += std::exchange(dropped, 0);
        row.dropped_examples += std::exchange(left_out, 0);
        row.origins.push_back(index);
        row.add(std::move(part));
      }
    }
    if (rows.empty() && left_out > 0 && options.counts_every_drop) rows.emplace_back();
    if (rows.empty()) return rows;
    rows.back().dropped_tokens += dropped;
    rows.back().dropped_examples += left_out;
    return rows;
  }
  for (int64_t index = 0; index < std::ssize(documents); ++index) {
    const Tokens& document = documents[index];
    const int64_t kept = options.kept_of(std::ssize(document));
    for (int64_t first = 0; first < kept; first += options.length) {
      const int64_t tokens = std::min(options.length, kept - first);
      PackedRow& row = row_for(tokens);
      row.segments.emplace_back(document.begin() + first, document.begin() + first + tokens);
      row.origins.push_back(index);
      row.tokens += tokens;
      row.dropped_tokens += std::ssize(document) - kept;
      if (!options.scores_cuts || first + tokens == kept) continue;
      row.cut_targets.emplace_back(row.tokens - 1, document[first + tokens]);
      if (first + tokens + 1 == kept) break;  // A last token alone would have no target.
    }
  }
  return rows;
}

}  // namespace weft
