#include "weft/data/source.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/random.h"
#include "weft/data/file_source.h"
#include "weft/data/resume/fingerprint.h"

namespace weft {
namespace {

// One batch of random tokens, again and again. Every target is scored.
class SyntheticSource final : public BatchSource {
 public:
  explicit SyntheticSource(const DataOptions& options)
      : key_(options.order.key),
        length_(options.packing.length),
        sequence_(options.examples ? options.examples->length : length_),
        vocab_size_(options.vocab_size) {}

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
  return {fmt::format("the training data was {} and is now {}",
                      SavedFingerprint(saved_fingerprint).summary, fingerprint())};
}

// A source without files has no place to keep.
void BatchSource::carry_over(const DataPosition& /*saved*/, std::string_view /*saved_fingerprint*/,
                             const DataOptions& /*saved_options*/) {}

void BatchSource::skip(int64_t rows) {
  constexpr int64_t kRowsAtOnce = 64;
  while (rows > 0 && next(std::min(rows, kRowsAtOnce))) rows -= kRowsAtOnce;
}

std::unique_ptr<BatchSource> make_source(const DataOptions& options,
                                         const std::optional<Tokenizer>& tokenizer,
                                         Processes& processes, std::string_view saved_fingerprint) {
  if (options.is_synthetic)
    return std::make_unique<RepeatedBatch>(std::make_unique<SyntheticSource>(options));
  std::unique_ptr<BatchSource> files =
      make_file_source(options, tokenizer, processes, saved_fingerprint);
  if (!options.order.repeats_first_batch) return files;
  return std::make_unique<RepeatedBatch>(std::move(files));
}

}  // namespace weft
