#include "weft/data/indexed_source.h"

#include <algorithm>
#include <numeric>

#include "weft/base/checksum.h"
#include "weft/data/resume/fingerprint.h"
#include "weft/data/shared_work.h"

namespace weft {
namespace {

std::vector<uint64_t> ids_of(const Corpus& corpus) {
  std::vector<int64_t> records(corpus.size());
  std::iota(records.begin(), records.end(), 0);
  std::ranges::stable_sort(records, {}, [&](int64_t record) { return corpus.checksum_of(record); });
  std::vector<uint64_t> ids(records.size());
  for (size_t i = 0, first_copy = 0; i < records.size(); ++i) {
    const uint64_t sum = corpus.checksum_of(records[i]);
    if (sum != corpus.checksum_of(records[first_copy])) first_copy = i;
    ids[records[i]] = document_id(sum, i - first_copy);
  }
  return ids;
}

// A stream's windows are not these, so the mark lasts for the epoch.
StreamState state_with(int64_t epoch, ReadMark mark, int64_t files) {
  if (mark.threshold == 0) return {epoch};
  const EpochPlan plan = {.lanes = mark.order == ReadMark::kUnshuffled ? 1 : 0,
                          .runs = {{0, files}}};
  return {.epoch = epoch, .plans = {plan}, .marks = {std::move(mark)}};
}

}  // namespace

IndexedSource::IndexedSource(const DataOptions& options, const FileSet& set,
                             const std::optional<Tokenizer>& tokenizer, Processes& processes,
                             bool is_legacy, RowReading reading)
    : PackedSource(options.packing, is_legacy),
      processes_(processes),
      split_(options.split()),
      is_legacy_(is_legacy),
      encoding_(options, tokenizer, false, is_legacy, reading),
      column_(Column::from(options, reading)),
      corpus_(index_documents(set, options.files.cited(), processes)),
      options_(options.order),
      bad_records_(options.max_bad_records) {
  check_start(options.max_bad_records);
  if (split_ == Split::kTrain) ids_ = ids_of(corpus_);
}

// So that most mistakes show before the first step.
void IndexedSource::check_start(int64_t max_bad_records) const {
  constexpr int64_t kCheckedBytes = int64_t{16} << 20;
  const int64_t most_records =
      std::min<int64_t>(corpus_.size(), column_.has_images() ? 500 : 50000);
  int64_t records = 0;
  for (int64_t checked = 0; records < most_records && checked < kCheckedBytes; ++records)
    checked += corpus_.bytes(records);
  BadRecords bad_records(max_bad_records, false);
  int64_t count = 0;
  for (int64_t record = processes_.rank(); record < records; record += processes_.size()) {
    const std::string line = corpus_.read(record);
    Tokens fault = tokens_or_fault([&] { return corpus_.parse(record, line, column_).ids; });
    bad_records.sift(fault, 0, count);
  }
}

DataPosition IndexedSource::position() const {
  DataPosition position = position_;
  if (!is_loaded_ || is_legacy_ || split_ == Split::kEval) return position;
  position.cursors = {bad_before_};
  StreamState{.marks = {read_mark()}}.append_to(position.cursors);
  return position;
}

void IndexedSource::seek(const DataPosition& position) {
  if (position.epoch != position_.epoch || position.window != position_.window) is_loaded_ = false;
  position_ = position;
  bad_before_ =
      position.cursors.empty() ? 0 : std::clamp<int64_t>(position.cursors[0], 0, INT32_MAX);
}

std::string IndexedSource::fingerprint() const {
  return fmt::format("{}{}{}", corpus_.size(), SavedFingerprint::kIndexedMark,
                     to_hex(corpus_.fingerprint()));
}

StreamState IndexedSource::state_after(const DataPosition& position, int64_t files) {
  if (position.cursors.empty()) return {position.epoch};
  std::span<const int64_t> numbers = std::span(position.cursors).subspan(1);
  const StreamState saved = StreamState::from(numbers);
  if (saved.marks.size() != 1) refuse_position();
  return state_with(position.epoch, saved.marks[0], files);
}

StreamState IndexedSource::legacy_state(const DataPosition& position, int64_t files) {
  seek(position);
  if (position.window == 0 && position.row == 0) return {position.epoch};
  load_window();
  return state_with(position.epoch, read_mark(), files);
}

int64_t IndexedSource::key_of(int64_t record) const {
  if (options_.shuffles) return shuffled_key(epoch_key(), ids_[record]);
  return unshuffled_key(corpus_.file(record),
                        share_of(corpus_.place(record).offset, corpus_.data_file(record).size));
}

int64_t IndexedSource::record_at(int64_t place) {
  if (!options_.shuffles) return place;
  if (is_legacy_) return shuffled_index(epoch_key(), place, corpus_.size());
  if (std::exchange(ordered_epoch_, position_.epoch) != position_.epoch) {
    std::vector<std::pair<int64_t, int64_t>> keyed;
    for (int64_t record = 0; record < std::ssize(ids_); ++record)
      keyed.emplace_back(key_of(record), record);
    std::ranges::sort(keyed);
    order_.clear();
    for (const auto& [key, record] : keyed) order_.push_back(record);
  }
  return order_[place];
}

bool IndexedSource::reach_row() {
  int64_t empty_epochs = 0;
  while (position_.epoch < options_.epochs.value) {
    if (!is_loaded_) load_window();
    if (position_.row < std::ssize(rows_)) return true;
    const int64_t end = position_.window + std::ssize(window_records_);
    const bool ends_epoch = end >= corpus_.size();
    if (ends_epoch && ++empty_epochs > 1) return false;  // Every document is empty.
    seek(ends_epoch ? DataPosition{position_.epoch + 1} : DataPosition{position_.epoch, end});
    if (!ends_epoch) bad_before_ = bad_after_;
  }
  return false;
}

// Checkpoints hold positions, so a window's size is part of their format.
void IndexedSource::load_window() {
  constexpr int64_t kMinBytes = 65536;
  constexpr int64_t kBytesPerSlot = 256;  // About 64 rows of text.
  constexpr int64_t kMostWithImages = 64;
  int64_t room = std::max(kMinBytes, kBytesPerSlot * packing_.length);
  const int64_t least_share = column_.has_images() ? room / kMostWithImages : 0;
  window_records_.clear();
  for (int64_t place = position_.window; place < corpus_.size() && room > 0; ++place)
    room -= std::max(least_share, corpus_.bytes(window_records_.emplace_back(record_at(place))));
  std::vector<Tokens> documents =
      make_together(processes_, split_ == Split::kTrain ? Channel::kData : Channel::kMain,
                    window_records_.size(), [&](size_t i) {
                      const std::string line = corpus_.read(window_records_[i]);
                      return tokens_or_fault([&] {
                        return encoding_(corpus_.parse(window_records_[i], line, column_));
                      });
                    });
  bad_after_ = bad_before_;
  for (Tokens& document : documents) bad_records_.sift(document, 0, bad_after_);
  rows_ = pack_documents(documents, packing_);
  is_loaded_ = true;
}

ReadMark IndexedSource::read_mark() const {
  if (window_records_.empty()) refuse_position();
  const bool is_permuted = is_legacy_ && options_.shuffles;
  ReadMark mark = {.order = is_permuted         ? ReadMark::kPermuted
                            : options_.shuffles ? ReadMark::kShuffled
                                                : ReadMark::kUnshuffled,
                   .key = epoch_key()};
  const std::vector<bool> is_read = documents_read(window_records_.size());
  // The threshold is just past the last that was read, which leaves the fewest to name.
  const int64_t count = is_read.rend() - std::find(is_read.rbegin(), is_read.rend(), true);
  mark.threshold = is_permuted ? position_.window + count
                   : count > 0 ? key_of(window_records_[count - 1]) + 1
                               : key_of(window_records_[0]);
  for (int64_t i = 0; i < count && mark.spared.size() < kMostSpared; ++i) {
    const int64_t record = window_records_[i];
    if (!is_read[i]) mark.spared.push_back(is_permuted ? record : short_id(ids_[record]));
  }
  return mark;
}

}  // namespace weft
