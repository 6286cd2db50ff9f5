#include "weft/data/stream/mixture.h"

#include <algorithm>

#include "weft/base/arithmetic.h"
#include "weft/base/error.h"

namespace weft {

Mixture::Mixture(const Config& config, Split split, const std::vector<FileSet>& sets,
                 const std::optional<Tokenizer>& tokenizer, const StreamOptions& options,
                 Processes& processes)
    : drawn_(sets.size()) {
  for (const FileSet& set : sets) {
    StreamOptions own = options;
    if (own.key) own.key = fold_in(*own.key, streams_.size());
    own.lanes = std::max<int64_t>(1, options.lanes / std::ssize(sets));
    const Encoding encoding(config, split, tokenizer, is_megatron(set));
    if (streams_.empty() || !encoding.bos()) bos_ = encoding.bos();
    streams_.emplace_back(set, Column::from(config, split), encoding, own, processes);
    weights_.push_back(set.weight);
  }
  choose();
}

// The source that is furthest behind its share.
void Mixture::choose() {
  const auto turn = [&](size_t i) { return (static_cast<double>(drawn_[i]) + 0.5) / weights_[i]; };
  current_ = 0;
  for (size_t i = 1; i < streams_.size(); ++i) {
    if (turn(i) < turn(current_)) current_ = i;
  }
}

void Mixture::advance() {
  streams_[current_].advance();
  ++drawn_[current_];
  choose();
}

std::vector<int64_t> Mixture::position() const {
  std::vector<int64_t> numbers = drawn_;
  for (const DocumentStream& stream : streams_) stream.append_position(numbers);
  return numbers;
}

void Mixture::seek(std::span<const int64_t> numbers) {
  const auto is_in_range = [](int64_t number) { return number >= -1 && number <= kMaxSize; };
  if (!numbers.empty() &&
      (numbers.size() != position().size() || !std::ranges::all_of(numbers, is_in_range)))
    fail("the saved position is not one in this data");
  for (size_t i = 0; i < drawn_.size(); ++i) drawn_[i] = numbers.empty() ? 0 : numbers[i];
  if (!numbers.empty()) numbers = numbers.subspan(drawn_.size());
  for (DocumentStream& stream : streams_) stream.seek(numbers);
  choose();
}

}  // namespace weft
