#include "weft/data/stream/document_stream.h"

#include <algorithm>

#include "weft/data/shared_work.h"

namespace weft {
namespace {

// Checkpoints hold places in windows, so these are part of their format.
constexpr int64_t kWindowBytes = 2 << 20;
constexpr int64_t kBytesForEachRecord = 16;

}  // namespace

DocumentStream::DocumentStream(const StreamInput& input, const StreamOptions& options)
    : input_(input),
      order_(input.set, options.key),
      options_(options),
      sharing_{std::min(options.lanes, order_.size()), input_.processes.size()} {
  for (int64_t i = 0; i < sharing_.lanes; ++i)
    lanes_.emplace_back(order_, input_.column, sharing_.lanes);
  start_ = start_of_epoch(0);
}

DocumentStream::WindowStart DocumentStream::start_of_epoch(int64_t epoch) const {
  WindowStart start = {epoch};
  for (int64_t lane = 0; lane < std::ssize(lanes_); ++lane) start.lanes.push_back({lane});
  return start;
}

// For each of this process's lanes: its place afterwards, its count of records, and this process's
// share of them.
std::string DocumentStream::read_own_share() {
  const auto active = std::ranges::count_if(
      start_.lanes, [&](const LanePlace& place) { return place.part < order_.size(); });
  const std::vector<int64_t> own = sharing_.lanes_of(input_.processes.rank());
  std::vector<std::vector<Record>> shares(own.size());
  std::vector<int64_t> counts(own.size());
  for_each_on_threads(std::ssize(own), kMostStreamThreads, [&](int64_t i) {
    Lane& lane = lanes_[own[i]];
    lane.seek(start_.epoch, start_.lanes[own[i]]);
    for (int64_t room = kWindowBytes / std::max<int64_t>(1, active); room > 0;) {
      std::optional<Record> record;
      try {
        record = lane.next();
        if (!record) break;
        room -= record->bytes();
      } catch (const BadRecord& error) {
        record = {"", as_fault(error)};
      }
      room -= kBytesForEachRecord;
      if (sharing_.takes(input_.processes.rank(), own[i], counts[i]++))
        shares[i].push_back(std::move(*record));
    }
  });
  std::vector<Record*> records;
  for (std::vector<Record>& share : shares) {
    for (Record& record : share) records.push_back(&record);
  }
  for_each_on_threads(
      std::ssize(records), std::min(kMostStreamThreads, usable_cores()), [&](int64_t i) {
        if (is_fault(records[i]->ids)) return;
        *records[i] = {"",
                       tokens_or_fault([&] { return input_.encoding(std::move(*records[i])); })};
      });

  std::string message;
  for (size_t i = 0; i < own.size(); ++i) {
    message.append(bytes_of(lanes_[own[i]].place())).append(bytes_of(counts[i]));
    for (const Record& record : shares[i]) append_values(message, record.ids);
  }
  return message;
}

void DocumentStream::load() {
  const Strings messages =
      input_.processes.gather_results(options_.channel, [&] { return read_own_share(); });
  WindowStart following = {start_.epoch, start_.number + 1, start_.lanes};
  std::vector<std::vector<Tokens>> by_lane(lanes_.size());
  for (int64_t rank = 0; rank < std::ssize(messages); ++rank) {
    ByteReader message(messages[rank]);
    for (const int64_t lane : sharing_.lanes_of(rank)) {
      following.lanes[lane] = message.fixed<LanePlace>();
      std::vector<Tokens>& documents = by_lane[lane];
      documents.resize(message.fixed<int64_t>());
      for (size_t i = rank / lanes_.size(); i < documents.size(); i += sharing_.readers_of(lane))
        documents[i] = take_values<Tokens>(message);
    }
  }
  window_.clear();
  for (std::vector<Tokens>& documents : by_lane)
    std::ranges::move(documents, std::back_inserter(window_));
  if (start_.number == 0) bad_count_ = 0;
  for (Tokens& document : window_) input_.bad_records.sift(document, input_.source, bad_count_);
  std::erase(window_, Tokens());
  if (options_.key) shuffle(fold_in(fold_in(*options_.key, start_.epoch), start_.number), window_);
  const bool ends_epoch = std::ranges::all_of(
      following.lanes, [&](const LanePlace& place) { return place.part >= order_.size(); });
  following_ = ends_epoch ? start_of_epoch(start_.epoch + 1) : following;
}

const Tokens* DocumentStream::peek() {
  // A whole epoch without a document means that there is none.
  for (const int64_t last = std::min(options_.epochs, start_.epoch + 2); start_.epoch < last;) {
    if (!following_) load();
    if (next_ < std::ssize(window_)) return &window_[next_];
    start_ = *std::exchange(following_, std::nullopt);
    next_ = 0;
  }
  return nullptr;
}

void DocumentStream::append_position(std::vector<int64_t>& numbers) const {
  numbers.insert(numbers.end(), {start_.epoch, start_.number, next_});
  for (const LanePlace& lane : start_.lanes)
    numbers.insert(numbers.end(),
                   {lane.part, lane.cursor.offset, lane.cursor.record, lane.records});
}

void DocumentStream::seek(std::span<const int64_t>& numbers) {
  WindowStart start = start_of_epoch(0);
  next_ = 0;
  if (!numbers.empty()) {
    if (numbers.size() < 3 + 4 * lanes_.size()) refuse_position();
    start.epoch = numbers[0];
    start.number = numbers[1];
    next_ = numbers[kPlaceInWindow];
    numbers = numbers.subspan(3);
    for (LanePlace& lane : start.lanes) {
      lane = {numbers[0], {numbers[1], numbers[2]}, numbers[3]};
      numbers = numbers.subspan(4);
      if (next_ < 0 || lane.part < 0) refuse_position();
    }
  }
  if (start.epoch != start_.epoch || start.number != start_.number) following_.reset();
  start_ = start;
}

}  // namespace weft
