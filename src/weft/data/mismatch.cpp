#include "weft/data/mismatch.h"

#include <algorithm>
#include <span>

#include "weft/data/packing.h"

namespace weft {
namespace {

std::span<const int32_t> field_of_row(const Batch& batch, const char* name, int64_t row) {
  return std::span(batch.field(name)).subspan(row * batch.length, batch.length);
}

struct AnsweredPrompt {
  int64_t row;
  std::span<const int32_t> prompt;
  std::span<const int32_t> answer;
  std::span<const int32_t> scored;  // For each of the answer's tokens, 0 if it is not.
};

// Of the rows that have an answer, which starts at the first scored target.
std::vector<AnsweredPrompt> answered_prompts(const Batch& batch, int64_t first, int64_t end) {
  std::vector<AnsweredPrompt> found;
  for (int64_t row = first; row < end; ++row) {
    const auto scored = field_of_row(batch, Batch::kTargetSegments, row);
    const int64_t last = std::ranges::find_if(scored, std::identity()) - scored.begin();
    if (last == batch.length) continue;
    const int64_t tokens = std::ranges::count(field_of_row(batch, Batch::kSegments, row), 1);
    found.push_back({row, field_of_row(batch, Batch::kInputs, row).first(last + 1),
                     field_of_row(batch, Batch::kTargets, row).subspan(last, tokens - last - 1),
                     scored.subspan(last)});
  }
  return found;
}

// The row whose answer another takes; null if the two have one prompt.
const AnsweredPrompt* donor_of(const std::vector<AnsweredPrompt>& rows, size_t row, size_t shift) {
  const AnsweredPrompt& donor = rows[(row + rows.size() - shift) % rows.size()];
  return std::ranges::equal(donor.prompt, rows[row].prompt) ? nullptr : &donor;
}

size_t best_shift(const std::vector<AnsweredPrompt>& rows) {
  size_t best = 0;
  size_t most_mismatched = 0;
  for (size_t shift = 1; shift < rows.size() && most_mismatched < rows.size(); ++shift) {
    size_t mismatched = 0;
    for (size_t row = 0; row < rows.size(); ++row)
      mismatched += donor_of(rows, row, shift) != nullptr ? 1 : 0;
    if (mismatched <= most_mismatched) continue;
    best = shift;
    most_mismatched = mismatched;
  }
  return best;
}

}  // namespace

bool is_undesirable(const Batch& batch, int64_t row) {
  return std::ranges::count(field_of_row(batch, Batch::kTargetSegments, row), kRejectedSegment) > 0;
}

Batch with_mismatched_answers(const Batch& batch, int64_t rows_in_group) {
  Batch mismatched(batch.rows, batch.length);
  for (int64_t first = 0; first < batch.rows; first += rows_in_group) {
    const std::vector<AnsweredPrompt> rows =
        answered_prompts(batch, first, std::min(batch.rows, first + rows_in_group));
    const size_t shift = best_shift(rows);
    for (size_t row = 0; row < rows.size(); ++row) {
      const AnsweredPrompt* donor = donor_of(rows, row, shift);
      if (donor == nullptr) continue;
      TokenSequence joined = {{rows[row].prompt.begin(), rows[row].prompt.end()}};
      joined.roles.assign(joined.tokens.size(), TokenSequence::kContext);
      for (size_t i = 0; i < donor->answer.size() && std::ssize(joined.tokens) < batch.length;
           ++i) {
        joined.tokens.push_back(donor->answer[i]);
        joined.roles.push_back(donor->scored[i] != 0 ? TokenSequence::kScored
                                                     : TokenSequence::kContext);
      }
      PackedRow packed;
      packed.add({.sequences = {std::move(joined)}});
      packed.write_to(mismatched, rows[row].row);
    }
  }
  return mismatched;
}

}  // namespace weft
