#pragma once

#include "weft/data/stream/stratified_stream.h"

namespace weft {

// A split's documents from all of its sources, each in proportion to its weight. In training, a
// source that ends starts again, until every one has done its epochs. In evaluation it drops out.
class Mixture {
 public:
  Mixture(const DataOptions& data, const std::vector<FileSet>& sets,
          const std::optional<Tokenizer>& tokenizer, const StreamOptions& options,
          Processes& processes);
  Mixture(const Mixture&) = delete;

  // Null at the end.
  const Tokens* peek();
  void advance();
  // No window of rows spans a change in this, since the data may end there.
  int64_t epoch() const;
  // From 0 to 1, for one source that is not stratified.
  double progress() const { return static_cast<const DocumentStream&>(*streams_[0]).progress(); }
  // What the sources put before a document, if they all do.
  std::optional<int32_t> bos() const { return bos_; }

  std::vector<int64_t> position() const;
  // None means the start.
  void seek(std::span<const int64_t> numbers);

  size_t size() const { return streams_.size(); }
  size_t current() const { return current_; }
  TokenStream& stream(size_t source) const { return *streams_[source]; }
  // With StreamOptions::is_stratified.
  StratifiedStream& stratified(size_t source) const {
    return static_cast<StratifiedStream&>(*streams_[source]);
  }
  const StreamOptions& options_of(size_t source) const { return sources_[source].options; }

 private:
  struct Source {
    std::string name;
    double weight;
    StreamOptions options;
    int64_t drawn = 0;
    int64_t epoch = 0;  // As of its last peek.
    bool has_ended = false;
  };

  void choose();
  void note_epoch();

  StreamOptions options_;
  bool repeats_;
  BadRecords bad_records_;
  std::vector<Source> sources_;
  std::vector<std::unique_ptr<TokenStream>> streams_;
  size_t current_ = 0;
  int64_t least_epoch_ = 0;
  int64_t most_epoch_ = 0;
  std::optional<int32_t> bos_;
};

}  // namespace weft
