#include "weft/data/source.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/random.h"
#include "weft/data/indexed_source.h"
#include "weft/data/resume/carry_over.h"
#include "weft/data/resume/listing.h"
#include "weft/data/stream/streamed_source.h"

namespace weft {
namespace {

// One batch of random tokens, again and again. Every target is scored.
class SyntheticSource final : public BatchSource {
 public:
  explicit SyntheticSource(DataOptions options) : options_(std::move(options)) {}

  std::optional<Batch> next(int64_t rows) override {
    const int64_t length = options_.packing.length;
    const int64_t sequence = options_.examples ? options_.examples->length : length;
    Batch batch(rows, length);
    auto& inputs = batch.field(Batch::kInputs);
    auto& targets = batch.field(Batch::kTargets);
    auto& positions = batch.field(Batch::kPositions);
    auto& segments = batch.field(Batch::kSegments);
    auto& target_segments = batch.field(Batch::kTargetSegments);
    for (int64_t at = 0; at < rows * length; ++at) {
      const int64_t draw = at + at / length;  // A row takes one more token than it has inputs.
      inputs[at] = token(draw);
      targets[at] = token(draw + 1);
      positions[at] = static_cast<int32_t>(at % sequence);
      segments[at] = target_segments[at] = static_cast<int32_t>(1 + at % length / sequence);
    }
    return batch;
  }

  DataPosition position() const override { return {}; }
  void seek(const DataPosition& /*position*/) override {}
  std::string fingerprint() const override { return "synthetic"; }

 private:
  int32_t token(int64_t draw) const {
    return static_cast<int32_t>(random_bits(options_.order.key, draw) % options_.vocab_size);
  }

  DataOptions options_;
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

// A run might meet such a file only after days.
void refuse_lfs_pointers(const std::vector<FileSet>& sets) {
  constexpr int64_t kLeastBytes = 120;
  constexpr int64_t kMostBytes = 150;
  int64_t tries = 1000;
  for (const FileSet& set : sets) {
    for (const DataFile& file : set.files) {
      if (file.size >= kLeastBytes && file.size <= kMostBytes && tries-- > 0) open_listed(file);
    }
  }
}

std::unique_ptr<BatchSource> open_rows(const DataOptions& options, const std::vector<FileSet>& sets,
                                       const std::optional<Tokenizer>& tokenizer,
                                       Processes& processes, const SavedFingerprint& saved,
                                       RowReading reading) {
  constexpr int64_t kMaxIndexedBytes = 64 << 20;
  refuse_lfs_pointers(sets);
  if ((saved.is_indexed() || !saved.is_of_files()) && !options.packing.concatenates &&
      can_be_indexed(sets,
                     saved.is_indexed() ? std::numeric_limits<int64_t>::max() : kMaxIndexedBytes))
    return std::make_unique<IndexedSource>(options, sets[0], tokenizer, processes, saved.is_legacy,
                                           reading);
  return std::make_unique<StreamedSource>(options, sets, tokenizer, processes, saved.is_legacy,
                                          reading);
}

// Training data, which can be compared with a checkpoint's and can go on from it.
class TrainingFiles final : public BatchSource {
 public:
  TrainingFiles(const DataOptions& options, const std::optional<Tokenizer>& tokenizer,
                Processes& processes, const SavedFingerprint& saved)
      : options_(options),
        tokenizer_(tokenizer),
        processes_(processes),
        reading_(saved.reading),
        sets_(find_data(options.files)),
        rows_(open_rows(options, sets_, tokenizer, processes, saved, reading_)) {
    if (!saved.is_legacy) sources_ = list_sources(sets_, processes);
  }

  std::optional<Batch> next(int64_t rows) override { return rows_->next(rows); }
  DataPosition position() const override { return rows_->position(); }
  void seek(const DataPosition& position) override { rows_->seek(position); }
  void skip(int64_t rows) override { rows_->skip(rows); }

  std::string fingerprint() const override {
    if (sources_.is_null()) return rows_->fingerprint();
    return dump_json({{"version", options_.examples ? SavedFingerprint::version_of(reading_)
                                                    : SavedFingerprint::kListingVersion},
                      {"summary", rows_->fingerprint()},
                      {"sources", sources_}});
  }

  Strings changes_since(std::string_view saved_fingerprint, const DataPosition& saved) override {
    const SavedFingerprint then(saved_fingerprint);
    const std::string& summary = then.summary;
    if (summary != rows_->fingerprint()) return rows_->changes_since(summary, saved);
    if (then.sources.is_null() != sources_.is_null())
      return {"the training data was read in another order"};
    // An index has compared every line.
    if (then.sources.is_null() || then.is_indexed()) return {};
    const Strings edits =
        reading_listing([&] { return edits_since(then.sources, sources_, sets_); });
    return edits.empty() ? rows_->changes_since(summary, saved) : edits;
  }

  // Only a stream can pass over what was read, whatever the files.
  void carry_over(const DataPosition& saved, std::string_view saved_fingerprint,
                  const DataOptions& saved_options) override {
    rows_.reset();
    reading_ = RowReading::kEveryField;
    auto stream =
        std::make_unique<StreamedSource>(options_, sets_, tokenizer_, processes_, false, reading_);
    if (sources_.is_null()) sources_ = list_sources(sets_, processes_);
    stream->start_from(reading_listing([&] {
      return carry_states(reading_of(saved, SavedFingerprint(saved_fingerprint), saved_options),
                          sources_, sets_);
    }));
    rows_ = std::move(stream);
  }

 private:
  template <typename Read>
  static std::invoke_result_t<Read> reading_listing(const Read& read) {
    try {
      return read();
    } catch (const Json::exception& error) {
      fail("the checkpoint's listing of its data is damaged: {}", error.what());
    }
  }

  SavedReading reading_of(const DataPosition& position, const SavedFingerprint& then,
                          const DataOptions& saved_options) const {
    if (then.is_legacy)
      return legacy_reading(position, then, saved_options, sets_, tokenizer_, processes_);
    const Json& sources = then.sources;
    if (sources.is_null()) return {};
    if (!then.is_indexed())
      return {sources, StreamedSource::states_after(position, sources.size())};
    return {sources, {IndexedSource::state_after(position, count_listed_files(sources.at(0)))}};
  }

  DataOptions options_;
  std::optional<Tokenizer> tokenizer_;
  Processes& processes_;
  RowReading reading_;
  std::vector<FileSet> sets_;
  std::unique_ptr<BatchSource> rows_;
  Json sources_;  // Null while the run keeps the first release's order.
};

}  // namespace

Strings BatchSource::changes_since(std::string_view saved_fingerprint,
                                   const DataPosition& /*saved*/) {
  if (saved_fingerprint == fingerprint()) return {};
  return {fmt::format("the training data was {} and is now {}",
                      SavedFingerprint(saved_fingerprint).summary, fingerprint())};
}

void BatchSource::skip(int64_t rows) {
  constexpr int64_t kRowsAtOnce = 64;
  while (rows > 0 && next(std::min(rows, kRowsAtOnce))) rows -= kRowsAtOnce;
}

std::unique_ptr<BatchSource> make_source(const DataOptions& options,
                                         const std::optional<Tokenizer>& tokenizer,
                                         Processes& processes, std::string_view saved_fingerprint) {
  if (options.is_synthetic)
    return std::make_unique<RepeatedBatch>(std::make_unique<SyntheticSource>(options));
  const SavedFingerprint saved(saved_fingerprint);
  // Evaluation keeps no place, and follows the run only in how it reads a row.
  if (options.split() == Split::kEval)
    return open_rows(options, find_data(options.files), tokenizer, processes, SavedFingerprint(""),
                     saved.reading);
  auto files = std::make_unique<TrainingFiles>(options, tokenizer, processes, saved);
  if (!options.order.repeats_first_batch) return files;
  return std::make_unique<RepeatedBatch>(std::move(files));
}

}  // namespace weft
