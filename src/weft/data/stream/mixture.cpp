#include "weft/data/stream/mixture.h"

#include <algorithm>

#include "weft/base/arithmetic.h"
#include "weft/base/error.h"
#include "weft/base/log.h"

namespace weft {
namespace {

// A source's lanes follow its share, since a batch has that much of its error.
int64_t lanes_of_source(const StreamOptions& options, const std::vector<FileSet>& sets,
                        const FileSet& set) {
  constexpr double kLanesOfAll = 4;  // In those of one source.
  constexpr int64_t kFewestLanes = 8;
  if (!options.is_stratified) return std::max<int64_t>(1, options.lanes / std::ssize(sets));
  double weights = 0;
  for (const FileSet& each : sets) weights += each.weight;
  const double lanes = kLanesOfAll * static_cast<double>(options.lanes) * set.weight / weights;
  return std::min(options.lanes, std::max(kFewestLanes, static_cast<int64_t>(lanes)));
}

// 1 to 9, then 10, 20, ... 100, 200, ...
bool is_round(int64_t number) {
  while (number >= 10 && number % 10 == 0) number /= 10;
  return number < 10;
}

}  // namespace

Mixture::Mixture(const DataOptions& data, const std::vector<FileSet>& sets,
                 const std::optional<Tokenizer>& tokenizer, const StreamOptions& options,
                 Processes& processes)
    : options_(options),
      repeats_(data.split() == Split::kTrain && sets.size() > 1),
      bad_records_(data.max_bad_records) {
  for (const FileSet& set : sets) {
    StreamOptions own = options;
    if (own.key) own.key = fold_in(*own.key, streams_.size());
    own.lanes = lanes_of_source(options, sets, set);
    if (repeats_) own.epochs = kEndlessEpochs;
    const Encoding encoding(data, tokenizer, is_megatron(set), options.is_legacy, options.reading);
    if (streams_.empty() || !encoding.bos()) bos_ = encoding.bos();
    const StreamInput input = {set,          Column::from(data, options.reading),
                               encoding,     streams_.size(),
                               bad_records_, processes};
    if (options.is_stratified) {
      streams_.push_back(std::make_unique<StratifiedStream>(input, own));
    } else {
      streams_.push_back(std::make_unique<DocumentStream>(input, own));
    }
    sources_.push_back({name_of(set), set.weight, own});
  }
  choose();
}

// The source that is furthest behind its share.
void Mixture::choose() {
  const auto turn = [](const Source& source) {
    return std::pair(source.has_ended, (static_cast<double>(source.drawn) + 0.5) / source.weight);
  };
  current_ = std::ranges::min_element(sources_, {}, turn) - sources_.begin();
}

void Mixture::note_epoch() {
  sources_[current_].epoch = streams_[current_]->epoch();
  const auto [least, most] = std::ranges::minmax_element(sources_, {}, &Source::epoch);
  least_epoch_ = least->epoch;
  most_epoch_ = most->epoch;
}

const Tokens* Mixture::peek() {
  for (;; choose()) {
    Source& source = sources_[current_];
    if (source.has_ended || (repeats_ && least_epoch_ >= options_.epochs)) return nullptr;
    const Tokens* document = streams_[current_]->peek();
    if (repeats_ && document == nullptr)
      fail("every document of {} is empty; take it out of the mixture", source.name);
    if (source.epoch != streams_[current_]->epoch()) {
      note_epoch();
      if (repeats_ && least_epoch_ >= options_.epochs) return nullptr;
      if (repeats_ && is_round(source.epoch + 1))
        log_info("the source {} starts epoch {}", source.name, source.epoch + 1);
    }
    if (document != nullptr) return document;
    source.has_ended = true;
  }
}

void Mixture::advance() {
  streams_[current_]->advance();
  ++sources_[current_].drawn;
  choose();
}

// A legacy mixture keeps the window of rows with which it would have ended.
int64_t Mixture::epoch() const {
  if (repeats_ && options_.is_legacy) return most_epoch_ >= options_.legacy_epochs ? 1 : 0;
  return least_epoch_;
}

std::vector<int64_t> Mixture::position() const {
  std::vector<int64_t> numbers;
  for (const Source& source : sources_) numbers.push_back(source.drawn);
  for (const std::unique_ptr<TokenStream>& stream : streams_) stream->append_position(numbers);
  return numbers;
}

void Mixture::seek(std::span<const int64_t> numbers) {
  const auto is_in_range = [](int64_t number) { return number >= -1 && number <= kMaxSize; };
  const bool is_start = numbers.empty();
  if (!is_start && numbers.size() <= size()) refuse_position();
  // A stratified stream checks its own numbers.
  if (!is_start &&
      !std::ranges::all_of(options_.is_stratified ? numbers.first(size()) : numbers, is_in_range))
    refuse_position();
  for (size_t i = 0; i < size(); ++i) sources_[i].drawn = is_start ? 0 : numbers[i];
  if (!is_start) numbers = numbers.subspan(size());
  for (current_ = 0; current_ < size(); ++current_) {
    if (numbers.empty() && !is_start) refuse_position();
    streams_[current_]->seek(numbers);
    sources_[current_].has_ended = false;
    note_epoch();
  }
  choose();
  if (!numbers.empty()) refuse_position();
}

}  // namespace weft
