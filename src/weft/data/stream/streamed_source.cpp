#include "weft/data/stream/streamed_source.h"

#include <algorithm>

#include "weft/base/checksum.h"
#include "weft/data/resume/listing.h"

namespace weft {
namespace {

// Checkpoints hold positions, so these are part of their format.
constexpr int64_t kWindowRows = 128;
constexpr int64_t kLegacyLanes = 16;
constexpr int64_t kLanes = 64;

StreamOptions stream_options(const DataOptions& data, size_t sources, bool is_legacy,
                             RowReading reading) {
  if (data.split() == Split::kEval) return {};
  const OrderOptions& order = data.order;
  const bool is_endless = !order.steps_follow_data && order.repeats_for_steps(sources);
  StreamOptions options = {.epochs = is_endless ? kEndlessEpochs : order.epochs.value,
                           .channel = Channel::kData,
                           .is_stratified = !is_legacy,
                           .is_legacy = is_legacy,
                           .reading = reading,
                           .sizes = order.sizes};
  options.legacy_epochs = order.has_megatrons_epochs ? options.epochs : order.epochs.value;
  if (order.shuffles) {
    options.key = order.key;
    options.lanes = is_legacy ? kLegacyLanes : kLanes;
  }
  return options;
}

// Takes a count, and then so many numbers, from the front.
std::span<const int64_t> take_counted(std::span<const int64_t>& numbers) {
  if (numbers.empty() || numbers[0] < 0 || numbers[0] >= std::ssize(numbers)) refuse_position();
  const std::span<const int64_t> taken = numbers.subspan(1, numbers[0]);
  numbers = numbers.subspan(1 + taken.size());
  return taken;
}

}  // namespace

StreamedSource::StreamedSource(const DataOptions& options, const std::vector<FileSet>& sets,
                               const std::optional<Tokenizer>& tokenizer, Processes& processes,
                               bool is_legacy, RowReading reading)
    : PackedSource(options.packing, is_legacy),
      processes_(processes),
      options_(stream_options(options, sets.size(), is_legacy, reading)),
      documents_(options, sets, tokenizer, options_, processes),
      fingerprint_(summary_of(sets)),
      first_cursors_(documents_.position()) {
  position_.cursors = first_cursors_;
  processes.require_same("the data files that they see", fingerprint_);
  for (const FileSet& set : sets) {
    std::ranges::copy_if(set.files, std::back_inserter(local_files_),
                         [](const DataFile& file) { return !is_remote(file.path); });
  }
  packing_.piece_start = documents_.bos();
  // Mistakes in the evaluation data should show before the first step, too.
  if (options.split() == Split::kEval) reach_row();
}

// After the mixture's numbers come the states in which a later run would start.
DataPosition StreamedSource::position() const {
  if (!options_.is_stratified) return position_;
  if (sought_) return *sought_;
  DataPosition position = position_;
  position.cursors.insert(position.cursors.begin(), std::ssize(position_.cursors));
  if (!is_loaded_) return position;
  std::vector<StreamState> states = drawn_states_;
  for (StreamState& state : states) {
    state.marks.push_back({.order = state.key ? ReadMark::kShuffled : ReadMark::kUnshuffled,
                           .key = state.key.value_or(RandomKey()),
                           .threshold = state.threshold,
                           .plans = std::ssize(state.plans),
                           .last_window = state.window});
  }
  const std::vector<bool> is_read = documents_read(drawn_.size());
  // A document that began in the last window of rows has been read, too.
  for (size_t i = position_.window > 0 ? 1 : 0, spared = 0; i < drawn_.size(); ++i) {
    const auto& [source, draw] = drawn_[i];
    if (!is_read[i] && draw.epoch == states[source].epoch && draw.window == states[source].window &&
        spared++ < kMostSpared)
      states[source].marks.back().spared.push_back(draw.short_id);
  }
  for (const StreamState& state : states) state.append_to(position.cursors);
  return position;
}

std::vector<StreamState> StreamedSource::states_after(const DataPosition& position,
                                                      size_t sources) {
  std::vector<StreamState> states(sources);
  if (position.cursors.empty()) return states;
  std::span<const int64_t> numbers = position.cursors;
  const std::span<const int64_t> start = take_counted(numbers);
  if (start.size() < sources) refuse_position();
  if (numbers.empty()) numbers = start.subspan(sources);
  for (StreamState& state : states) {
    state = StreamState::from(numbers);
    std::erase_if(state.marks, [](const ReadMark& mark) { return mark.threshold == 0; });
    state.next = state.window_checksum = state.threshold = 0;
  }
  return states;
}

// Which documents made the window of rows cannot be told without the old weights, so each source
// passes as many as could have.
std::vector<StreamState> StreamedSource::legacy_states(const DataPosition& position) {
  seek(position);
  std::vector<StreamState> states;
  for (size_t source = 0; source < documents_.size(); ++source) {
    TokenStream& stream = documents_.stream(source);
    const int64_t epoch = stream.epoch();
    const auto goes_on = [&] { return stream.peek() != nullptr && stream.epoch() == epoch; };
    int64_t room = position.row > 0 ? kWindowRows * packing_.length + position.window : 0;
    for (; room > 0 && goes_on(); stream.advance()) room -= room_taken_by(*stream.peek());
    const StreamOptions& own = documents_.options_of(source);
    StreamState& state = states.emplace_back(StreamState{epoch + 1});
    if (!goes_on()) continue;
    state = {.epoch = epoch, .legacy = LegacyPlace{own.key, own.lanes}};
    stream.append_position(state.legacy->numbers);
  }
  return states;
}

void StreamedSource::start_from(const std::vector<StreamState>& states) {
  std::vector<int64_t> numbers(states.size());
  for (const StreamState& state : states) state.append_to(numbers);
  documents_.seek(numbers);
  documents_.peek();
  is_loaded_ = false;
  sought_.reset();
  offset_ = 0;
  position_ = {documents_.epoch(), 0, 0, documents_.position()};
}

void StreamedSource::seek(const DataPosition& position) {
  DataPosition wanted = position;
  if (position.cursors.empty()) {
    wanted = {.cursors = first_cursors_};
  } else if (options_.is_stratified) {
    std::span<const int64_t> numbers = position.cursors;
    const std::span<const int64_t> own = take_counted(numbers);
    wanted.cursors.assign(own.begin(), own.end());
  }
  if (wanted.cursors != position_.cursors || wanted.window != position_.window) {
    is_loaded_ = false;
    documents_.seek(wanted.cursors);
    offset_ = wanted.window;
  }
  position_ = std::move(wanted);
  sought_.reset();
  if (!is_loaded_ && !position.cursors.empty()) sought_ = position;
}

Strings StreamedSource::changes_since(std::string_view saved_fingerprint,
                                      const DataPosition& saved) {
  Strings changes = BatchSource::changes_since(saved_fingerprint, saved);
  if (!changes.empty() || !options_.is_stratified) return changes;
  seek(saved);
  try {
    for (size_t i = 0; i < documents_.size(); ++i) documents_.stratified(i).check_window();
  } catch (const ChangedRecords& change) {
    changes.emplace_back(change.what());
  }
  return changes;
}

// Reading a long run's data again could take days. Past a point it goes by the rate so far.
void StreamedSource::skip(int64_t rows) {
  const int64_t exact =
      std::max<int64_t>(kWindowRows, options_.sizes.tokens_skipped_exactly / packing_.length /
                                         kWindowRows * kWindowRows);
  const bool leaps = rows > exact && options_.is_stratified && position_.cursors == first_cursors_;
  BatchSource::skip(leaps ? exact : rows);
  if (!leaps || documents_.peek() == nullptr) return;
  const int64_t packed = exact + std::ssize(rows_) - position_.row;
  std::vector<StreamState> states;
  for (size_t i = 0; i < documents_.size(); ++i) {
    documents_.stratified(i).leap(
        std::max(1.0, static_cast<double>(rows) / static_cast<double>(packed)));
    states.push_back(documents_.stratified(i).drawn_state());
  }
  start_from(states);
}

bool StreamedSource::reach_row() {
  if (!is_loaded_) load_window();
  // Truncation may leave a window of examples without a row, and even a whole epoch.
  for (const int64_t last = position_.epoch + 1; position_.row >= std::ssize(rows_);
       load_window()) {
    if (documents_.peek() == nullptr || documents_.epoch() > last) return false;
    position_ = {documents_.epoch(), offset_, 0, documents_.position()};
  }
  return true;
}

// An open file, a copy or a window would go on giving the records of a file that has been replaced.
void StreamedSource::check_some_files() {
  constexpr size_t kFilesAtOnce = 16;
  if (local_files_.empty()) return;
  processes_.gather_results(options_.channel, [&] {
    for (size_t i = 0; processes_.rank() == 0 && i < std::min(kFilesAtOnce, local_files_.size());
         ++i)
      open_listed(local_files_[checks_++ % local_files_.size()]);
    return std::string();
  });
}

// A window stays within an epoch.
void StreamedSource::load_window() {
  check_some_files();
  documents_.peek();
  const int64_t epoch = documents_.epoch();
  const auto peek = [&] {
    const Tokens* document = documents_.peek();
    return documents_.epoch() == epoch ? document : nullptr;
  };
  is_loaded_ = false;
  rows_.clear();
  drawn_.clear();
  rows_ = packing_.concatenates ? concatenated_rows(peek) : fitted_rows(peek);
  is_loaded_ = true;
  if (options_.key)
    shuffle(fold_in(*options_.key, checksum(std::as_bytes(std::span(position_.cursors)))), rows_);
  sought_.reset();
  drawn_states_.clear();
  for (size_t i = 0; options_.is_stratified && i < documents_.size(); ++i)
    drawn_states_.push_back(documents_.stratified(i).drawn_state());
}

void StreamedSource::draw() {
  const size_t source = documents_.current();
  drawn_.emplace_back(source, options_.is_stratified ? documents_.stratified(source).draw()
                                                     : StratifiedStream::Draw());
}

int64_t StreamedSource::room_taken_by(const Tokens& document) const {
  const int64_t fewest = packing_.max_segments > 0 ? packing_.length / packing_.max_segments : 1;
  return std::max(fewest, packing_.kept_of(std::ssize(document)));
}

std::vector<PackedRow> StreamedSource::fitted_rows(FunctionRef<const Tokens*()> peek) {
  std::vector<Tokens> taken;
  for (int64_t room = kWindowRows * packing_.length; room > 0 && peek() != nullptr;
       documents_.advance()) {
    room -= room_taken_by(taken.emplace_back(*peek()));
    draw();
  }
  return pack_documents(taken, packing_);
}

std::vector<PackedRow> StreamedSource::concatenated_rows(FunctionRef<const Tokens*()> peek) {
  std::vector<PackedRow> rows;
  while (std::ssize(rows) < kWindowRows && peek() != nullptr) {
    PackedRow& row = rows.emplace_back();
    while (row.has_room(1, packing_) && peek() != nullptr) {
      if (offset_ == 0 || drawn_.empty()) draw();
      row.origins.push_back(std::ssize(drawn_) - 1);
      offset_ = row.add_piece(*peek(), offset_, packing_);
      if (offset_ == 0) documents_.advance();
    }
  }
  return rows;
}

}  // namespace weft
