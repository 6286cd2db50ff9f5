#include "weft/data/source.h"

#include <algorithm>

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/random.h"
#include "weft/config/fine_tuning.h"
#include "weft/data/packing.h"
#include "weft/data/shared_work.h"
#include "weft/data/stream/streamed_source.h"

namespace weft {
namespace {

// One batch of random tokens, again and again. Every target is scored.
class SyntheticSource final : public BatchSource {
 public:
  explicit SyntheticSource(const Config& config)
      : key_(split_words(config.integer("data_shuffle_seed"))),
        length_(row_length(config)),
        sequence_(config.integer("max_target_length")),
        vocab_size_(config.integer("vocab_size")) {}

  std::optional<Batch> next(int64_t rows) override {
    Batch batch(rows, length_);
    for (int64_t at = 0; at < rows * length_; ++at) {
      const int64_t draw = at + at / length_;  // A row takes one more token than it has inputs.
      batch.inputs[at] = token(draw);
      batch.targets[at] = token(draw + 1);
      batch.positions[at] = static_cast<int32_t>(at % sequence_);
      batch.segments[at] = batch.target_segments[at] =
          static_cast<int32_t>(1 + at % length_ / sequence_);
    }
    return batch;
  }

  DataPosition position() const override { return {}; }
  void seek(const DataPosition& /*position*/) override {}
  std::string fingerprint() const override { return "synthetic"; }

 private:
  int32_t token(int64_t draw) const {
    return static_cast<int32_t>(random_bits(key_, draw) % vocab_size_);
  }

  RandomKey key_;
  int64_t length_;
  int64_t sequence_;
  int64_t vocab_size_;
};

constexpr std::string_view kIndexedMark = " documents with checksum ";

// An index of every line gives a full shuffle, at the price of reading all the files first.
class IndexedSource final : public BatchSource {
 public:
  IndexedSource(const Config& config, Split split, const FileSet& set,
                const std::optional<Tokenizer>& tokenizer, Processes& processes)
      : processes_(processes),
        channel_(split == Split::kTrain ? Channel::kData : Channel::kMain),
        documents_(config, split, set, tokenizer, processes),
        packing_(PackingOptions::from(config)),
        epochs_(split == Split::kTrain ? config.integer("num_epoch") : 1),
        shuffles_(split == Split::kTrain && config.flag("enable_data_shuffling")),
        key_(split_words(config.integer("data_shuffle_seed"))) {}

  std::optional<Batch> next(int64_t rows) override {
    if (!reach_row()) return std::nullopt;
    Batch batch(rows, packing_.length);
    for (int64_t row = 0; row < rows && reach_row(); ++row) {
      window_rows_[position_.row++].write_to(batch, row);
    }
    return batch;
  }

  DataPosition position() const override { return position_; }

  void seek(const DataPosition& position) override {
    if (position.epoch != position_.epoch || position.window != position_.window)
      is_loaded_ = false;
    position_ = position;
  }

  std::string fingerprint() const override {
    const Corpus& corpus = documents_.corpus();
    return fmt::format("{}{}{}", corpus.size(), kIndexedMark, to_hex(corpus.fingerprint()));
  }

 private:
  // Moves on until the position is at a row, unless the data ends.
  bool reach_row() {
    int64_t empty_epochs = 0;
    while (position_.epoch < epochs_) {
      if (!is_loaded_) load_window();
      if (position_.row < std::ssize(window_rows_)) return true;
      const bool ends_epoch = window_end_ >= documents_.corpus().size();
      if (ends_epoch && ++empty_epochs > 1) return false;  // Every document is empty.
      seek(ends_epoch ? DataPosition{position_.epoch + 1}
                      : DataPosition{position_.epoch, window_end_});
    }
    return false;
  }

  // Checkpoints hold positions, so a window's size is part of their format.
  void load_window() {
    constexpr int64_t kMinBytes = 65536;
    constexpr int64_t kBytesPerSlot = 256;  // About 64 rows of text.
    constexpr int64_t kMostWithImages = 64;
    const Corpus& corpus = documents_.corpus();
    const RandomKey epoch_key = fold_in(key_, position_.epoch);
    std::vector<int64_t> records;
    int64_t room = std::max(kMinBytes, kBytesPerSlot * packing_.length);
    const int64_t least_share = documents_.has_images() ? room / kMostWithImages : 0;
    for (window_end_ = position_.window; window_end_ < corpus.size() && room > 0; ++window_end_) {
      const int64_t record =
          shuffles_ ? shuffled_index(epoch_key, window_end_, corpus.size()) : window_end_;
      records.push_back(record);
      room -= std::max(least_share, corpus.bytes(record));
    }
    const auto read = [&](size_t i) { return documents_.tokens(records[i]); };
    window_rows_ =
        pack_documents(make_together(processes_, channel_, records.size(), read), packing_);
    is_loaded_ = true;
  }

  Processes& processes_;
  Channel channel_;
  Documents documents_;
  PackingOptions packing_;
  int64_t epochs_;
  bool shuffles_;
  RandomKey key_;
  DataPosition position_;
  bool is_loaded_ = false;
  std::vector<PackedRow> window_rows_;
  int64_t window_end_ = 0;
};

// Gives the first batch of another source for ever.
class RepeatedBatch final : public BatchSource {
 public:
  explicit RepeatedBatch(std::unique_ptr<BatchSource> source) : source_(std::move(source)) {}

  std::optional<Batch> next(int64_t rows) override {
    if (!batch_ || batch_->rows != rows) {
      source_->seek({});
      batch_ = source_->next(rows);
    }
    return batch_;
  }

  DataPosition position() const override { return {}; }
  void seek(const DataPosition& /*position*/) override {}
  std::string fingerprint() const override { return source_->fingerprint(); }

 private:
  std::unique_ptr<BatchSource> source_;
  std::optional<Batch> batch_;
};

}  // namespace

Strings BatchSource::changes_since(std::string_view saved_fingerprint,
                                   const DataPosition& /*saved*/) {
  if (saved_fingerprint == fingerprint()) return {};
  return {fmt::format("the training data was {} and is now {}", saved_fingerprint, fingerprint())};
}

// A source without files has no place to keep.
void BatchSource::carry_over(const DataPosition& /*saved*/, std::string_view /*saved_fingerprint*/,
                             const std::map<std::string, std::string>& /*saved_config*/) {}

void BatchSource::skip(int64_t rows) {
  constexpr int64_t kRowsAtOnce = 64;
  while (rows > 0 && next(std::min(rows, kRowsAtOnce))) rows -= kRowsAtOnce;
}

std::unique_ptr<BatchSource> make_source(const Config& config, Split split,
                                         const std::optional<Tokenizer>& tokenizer,
                                         Processes& processes, std::string_view saved_fingerprint) {
  constexpr int64_t kMaxIndexedBytes = 64 << 20;
  if (config.text("dataset_type") == "synthetic") {
    return std::make_unique<RepeatedBatch>(std::make_unique<SyntheticSource>(config));
  }
  const std::vector<FileSet> sets = find_data(config, split);
  const bool was_indexed = saved_fingerprint.find(kIndexedMark) != std::string_view::npos;
  const bool is_indexed =
      !PackingOptions::from(config).concatenates &&
      can_be_indexed(sets, was_indexed ? std::numeric_limits<int64_t>::max() : kMaxIndexedBytes);
  std::unique_ptr<BatchSource> files =
      is_indexed ? std::make_unique<IndexedSource>(config, split, sets[0], tokenizer, processes)
                 : make_streamed_source(config, split, sets, tokenizer, processes);
  if (split == Split::kEval || !config.flag("reuse_example_batch")) return files;
  return std::make_unique<RepeatedBatch>(std::move(files));
}

}  // namespace weft
