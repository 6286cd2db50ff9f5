#include "weft/data/stream/stratified_stream.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "weft/data/corpus.h"

namespace weft {

StratifiedStream::StratifiedStream(StreamInput input, const StreamOptions& options)
    : input_(std::move(input)), options_(options), reader_(input_, options) {}

StreamState StratifiedStream::state() const {
  StreamState state = state_;
  if (legacy_) {
    state.legacy->numbers.clear();
    legacy_->append_position(state.legacy->numbers);
  }
  return state;
}

void StratifiedStream::restore(StreamState state) {
  state_ = std::move(state);
  for (ReadMark& mark : state_.marks) std::ranges::sort(mark.spared);
  is_prepared_ = is_drawn_ = false;
  window_.reset();
  legacy_.reset();
  if (!state_.legacy) return;
  legacy_.emplace(input_, StreamOptions{state_.legacy->key, state_.legacy->lanes, state_.epoch + 1,
                                        options_.channel});
  std::span<const int64_t> numbers = state_.legacy->numbers;
  legacy_->seek(numbers);
}

void StratifiedStream::seek(std::span<const int64_t>& numbers) {
  left_state_.reset();
  restore(numbers.empty() ? StreamState() : StreamState::from(numbers));
}

void StratifiedStream::prepare() {
  if (is_prepared_) return;
  // A new seed shuffles the windows at once, and leaves the plans that are under way.
  if (state_.window_checksum == 0) {
    state_.key.reset();
    if (options_.key) state_.key = fold_in(*options_.key, state_.epoch);
  }
  if (state_.plans.empty()) state_.plans.push_back({.runs = {{0, std::ssize(input_.set.files)}}});
  for (EpochPlan& plan : state_.plans) {
    if (plan.lanes > 0) continue;
    plan.lanes = options_.lanes;
    if (state_.key) plan.key = fold_in(*state_.key, &plan - state_.plans.data());
  }
  reader_.start(state_.plans);
  permuted_.clear();
  for (const ReadMark& mark : state_.marks) {
    if (mark.order == ReadMark::kPermuted) find_permuted_records(mark);
  }
  is_prepared_ = true;
}

void StratifiedStream::find_permuted_records(const ReadMark& mark) {
  const Corpus corpus(input_.set, input_.processes, options_.channel);
  if (mark.threshold > corpus.size()) refuse_position();
  for (int64_t place = 0; place < mark.threshold; ++place) {
    const int64_t record = shuffled_index(mark.key, place, corpus.size());
    if (!std::ranges::binary_search(mark.spared, record))
      permuted_.emplace_back(corpus.file(record), corpus.place(record).offset);
  }
  std::ranges::sort(permuted_);
}

bool StratifiedStream::was_read(const WindowDocument::Origin& origin, uint64_t id) const {
  return std::ranges::any_of(state_.marks, [&](const ReadMark& mark) {
    if (origin.plan >= mark.plans) return false;
    if (mark.order == ReadMark::kPermuted)
      return std::ranges::binary_search(permuted_, std::pair(origin.file, origin.offset));
    const int64_t key = mark.order == ReadMark::kShuffled
                            ? shuffled_key(mark.key, id)
                            : unshuffled_key(origin.file, origin.share);
    return key < mark.threshold && !std::ranges::binary_search(mark.spared, short_id(id));
  });
}

void StratifiedStream::load() {
  prepare();
  std::vector<WindowDocument> documents = reader_.read(state_.window);
  uint64_t sum = 0;
  for (const WindowDocument& document : documents) sum = sum * 31 + document.checksum;
  const int64_t window_checksum = short_id(sum) + 1;
  if (state_.window_checksum != 0 && state_.window_checksum != window_checksum) {
    throw ChangedRecords(fmt::format("the records of {} that were being read have been edited",
                                     name_of(input_.set)));
  }
  state_.window_checksum = window_checksum;

  bad_records_ = state_.bad_records;
  std::unordered_map<uint64_t, uint64_t> copies(documents.size());
  std::vector<Document> kept;
  for (auto& [origin, checksum, tokens] : documents) {
    const uint64_t id = document_id(checksum, copies[checksum]++);
    input_.bad_records.sift(tokens, input_.source, bad_records_);
    if (tokens.empty() || was_read(origin, id)) continue;
    kept.push_back(
        {state_.key ? shuffled_key(*state_.key, id) : unshuffled_key(origin.file, origin.share), id,
         std::move(tokens)});
  }
  std::ranges::stable_sort(kept, {}, &Document::key);
  window_ = std::move(kept);
}

void StratifiedStream::check_window() {
  if (!window_ && state_.window_checksum != 0) load();
}

void StratifiedStream::leave_window() {
  if (!left_state_) left_state_ = state_;
  const int64_t window = state_.window + 1;
  const auto goes_on = [&](const EpochPlan& plan) {
    return window < plan.first_window + plan.windows;
  };
  if (std::ranges::none_of(state_.plans, goes_on)) return restore({state_.epoch + 1});
  state_.window = window;
  state_.next = state_.window_checksum = state_.threshold = 0;
  state_.bad_records = bad_records_;
  std::erase_if(state_.marks, [&](const ReadMark& mark) { return mark.last_window < window; });
  window_.reset();
}

const Tokens* StratifiedStream::peek() {
  if (legacy_) {
    if (const Tokens* document = legacy_->peek()) return document;
    restore({state_.epoch + 1});
  }
  // A whole epoch without a document means that there is none.
  for (const int64_t last = std::min(options_.epochs, state_.epoch + 2); state_.epoch < last;
       leave_window()) {
    if (!window_) load();
    if (state_.next < std::ssize(*window_)) return &(*window_)[state_.next].tokens;
  }
  return nullptr;
}

void StratifiedStream::advance() {
  is_drawn_ = false;
  legacy_ ? legacy_->advance() : void(++state_.next);
}

StratifiedStream::Draw StratifiedStream::draw() {
  is_drawn_ = true;
  left_state_.reset();
  if (legacy_) return {};
  const Document& document = (*window_)[state_.next];
  state_.threshold = document.key + 1;
  return {state_.epoch, state_.window, short_id(document.id)};
}

StreamState StratifiedStream::drawn_state() const {
  if (left_state_) return *left_state_;
  StreamState drawn = state();
  if (legacy_ && is_drawn_) ++drawn.legacy->numbers[DocumentStream::kPlaceInWindow];
  return drawn;
}

void StratifiedStream::leap(double factor) {
  if (peek() == nullptr || legacy_) return;
  const auto windows = static_cast<double>(state_.plans[0].windows);
  const double within = static_cast<double>(state_.next) / static_cast<double>(window_->size());
  const double epochs = std::min<double>(
      kEndlessEpochs, factor * (static_cast<double>(state_.epoch) +
                                (static_cast<double>(state_.window) + within) / windows));
  const double window = (epochs - std::floor(epochs)) * windows;
  left_state_.reset();
  restore({static_cast<int64_t>(epochs), static_cast<int64_t>(window)});
  if (state_.epoch >= options_.epochs) return;
  load();
  state_.next =
      static_cast<int64_t>((window - std::floor(window)) * static_cast<double>(window_->size()));
  if (state_.next > 0) state_.threshold = (*window_)[state_.next - 1].key + 1;
}

}  // namespace weft
