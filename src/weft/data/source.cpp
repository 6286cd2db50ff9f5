#include "weft/data/source.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/random.h"
#include "weft/config/fine_tuning.h"
#include "weft/data/file_source.h"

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
    auto& inputs = batch.field(Batch::kInputs);
    auto& targets = batch.field(Batch::kTargets);
    auto& positions = batch.field(Batch::kPositions);
    auto& segments = batch.field(Batch::kSegments);
    auto& target_segments = batch.field(Batch::kTargetSegments);
    for (int64_t at = 0; at < rows * length_; ++at) {
      const int64_t draw = at + at / length_;  // A row takes one more token than it has inputs.
      inputs[at] = token(draw);
      targets[at] = token(draw + 1);
      positions[at] = static_cast<int32_t>(at % sequence_);
      segments[at] = target_segments[at] = static_cast<int32_t>(1 + at % length_ / sequence_);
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
  Strings changes_since(std::string_view saved_fingerprint, const DataPosition& saved) override {
    return source_->changes_since(saved_fingerprint, saved);
  }
  void skip(int64_t /*rows*/) override {}

 private:
  std::unique_ptr<BatchSource> source_;
  std::optional<Batch> batch_;
};

}  // namespace

Strings BatchSource::changes_since(std::string_view saved_fingerprint,
                                   const DataPosition& /*saved*/) {
  if (saved_fingerprint == fingerprint()) return {};
  return {fmt::format("the training data was {} and is now {}", summary_in(saved_fingerprint),
                      fingerprint())};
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
  if (config.text("dataset_type") == "synthetic") {
    return std::make_unique<RepeatedBatch>(std::make_unique<SyntheticSource>(config));
  }
  std::unique_ptr<BatchSource> files =
      make_file_source(config, split, tokenizer, processes, saved_fingerprint);
  if (split == Split::kEval || !config.flag("reuse_example_batch")) return files;
  return std::make_unique<RepeatedBatch>(std::move(files));
}

}  // namespace weft
