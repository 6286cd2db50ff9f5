#include "weft/data/stream/streamed_source.h"

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/data/packing.h"
#include "weft/data/stream/mixture.h"

namespace weft {
namespace {

// Checkpoints hold positions, so these are part of their format.
constexpr int64_t kWindowRows = 128;
constexpr int64_t kLanes = 16;

StreamOptions stream_options(const Config& config, Split split) {
  if (split == Split::kEval) return {};
  // Megatron makes as many epochs as the steps need.
  const bool is_endless = config.text("dataset_type") == "grain" &&
                          config.text("grain_file_type") == "mmap_npy" &&
                          !config.is_set("num_epoch");
  StreamOptions options = {.epochs = is_endless ? int64_t{1} << 40 : config.integer("num_epoch"),
                           .channel = Channel::kData};
  if (config.flag("enable_data_shuffling")) {
    options.key = split_words(config.integer("data_shuffle_seed"));
    options.lanes = kLanes;
  }
  return options;
}

// By what a listing tells, since reading the files could take days. Moving them changes nothing.
std::string describe(const std::vector<FileSet>& sets) {
  int64_t files = 0;
  int64_t bytes = 0;
  std::string facts;
  for (const FileSet& set : sets) {
    files += std::ssize(set.files);
    bytes += set.bytes();
    facts += fmt::format("{:.6g}:", set.weight / sets[0].weight);
    for (const DataFile& file : set.files)
      facts += fmt::format("{} {} {} {};", static_cast<int>(file.format), file.size, file.first,
                           file.end);
  }
  return fmt::format("{} files of {} bytes with layout {}", files, bytes, to_hex(checksum(facts)));
}

// A position is where a window of rows starts in the documents, and a row of it. If the window
// starts inside a document, `window` counts the tokens before that.
class StreamedSource final : public BatchSource {
 public:
  StreamedSource(const Config& config, Split split, const std::vector<FileSet>& sets,
                 const std::optional<Tokenizer>& tokenizer, Processes& processes)
      : options_(stream_options(config, split)),
        documents_(config, split, sets, tokenizer, options_, processes),
        packing_(PackingOptions::from(config)),
        fingerprint_(describe(sets)),
        position_{.cursors = documents_.position()},
        start_(position_) {
    processes.require_same("the data files that they see", fingerprint_);
    packing_.piece_start = documents_.bos();
    // Mistakes in the evaluation data should show before the first step, too.
    if (split == Split::kEval) reach_row();
  }

  std::optional<Batch> next(int64_t rows) override {
    if (!reach_row()) return std::nullopt;
    Batch batch(rows, packing_.length);
    for (int64_t row = 0; row < rows && reach_row(); ++row)
      (*rows_)[position_.row++].write_to(batch, row);
    return batch;
  }

  DataPosition position() const override { return position_; }

  void seek(const DataPosition& position) override {
    const DataPosition& wanted = position.cursors.empty() ? start_ : position;
    if (wanted.cursors != position_.cursors || wanted.window != position_.window) {
      rows_.reset();
      documents_.seek(wanted.cursors);
      offset_ = wanted.window;
    }
    position_ = wanted;
  }

  std::string fingerprint() const override { return fingerprint_; }

 private:
  bool reach_row() {
    if (!rows_) load_window();
    // Truncation may leave a window of examples without a row, and even a whole epoch.
    for (const int64_t last = position_.epoch + 1; position_.row >= std::ssize(*rows_);
         load_window()) {
      if (documents_.peek() == nullptr || documents_.epoch() > last) return false;
      position_ = {documents_.epoch(), offset_, 0, documents_.position()};
    }
    return true;
  }

  // A window stays within an epoch.
  void load_window() {
    documents_.peek();
    const int64_t epoch = documents_.epoch();
    const auto peek = [&] {
      const Tokens* document = documents_.peek();
      return documents_.epoch() == epoch ? document : nullptr;
    };
    rows_ = packing_.concatenates ? concatenated_rows(peek) : fitted_rows(peek);
    if (options_.key)
      shuffle(fold_in(*options_.key, checksum(std::as_bytes(std::span(position_.cursors)))),
              *rows_);
  }

  std::vector<PackedRow> fitted_rows(FunctionRef<const Tokens*()> peek) {
    std::vector<Tokens> taken;
    for (int64_t room = kWindowRows * packing_.length; room > 0 && peek() != nullptr;
         documents_.advance()) {
      const int64_t fewest =
          packing_.max_segments > 0 ? packing_.length / packing_.max_segments : 1;
      room -= std::max(fewest, packing_.kept_of(std::ssize(taken.emplace_back(*peek()))));
    }
    return pack_documents(taken, packing_);
  }

  std::vector<PackedRow> concatenated_rows(FunctionRef<const Tokens*()> peek) {
    std::vector<PackedRow> rows;
    while (std::ssize(rows) < kWindowRows && peek() != nullptr) {
      PackedRow& row = rows.emplace_back();
      while (row.has_room(1, packing_) && peek() != nullptr) {
        offset_ = row.add_piece(*peek(), offset_, packing_);
        if (offset_ == 0) documents_.advance();
      }
    }
    return rows;
  }

  StreamOptions options_;
  Mixture documents_;
  PackingOptions packing_;
  std::string fingerprint_;
  DataPosition position_;
  DataPosition start_;
  std::optional<std::vector<PackedRow>> rows_;
  int64_t offset_ = 0;  // In the document at hand.
};

}  // namespace

std::unique_ptr<BatchSource> make_streamed_source(const Config& config, Split split,
                                                  const std::vector<FileSet>& sets,
                                                  const std::optional<Tokenizer>& tokenizer,
                                                  Processes& processes) {
  return std::make_unique<StreamedSource>(config, split, sets, tokenizer, processes);
}

}  // namespace weft
