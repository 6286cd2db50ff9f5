#pragma once

#include <deque>

#include "weft/data/stream/document_stream.h"

namespace weft {

// A split's documents from all of its sources, each in proportion to its weight. As in Grain, it
// ends when one of them does.
class Mixture {
 public:
  Mixture(const Config& config, Split split, const std::vector<FileSet>& sets,
          const std::optional<Tokenizer>& tokenizer, const StreamOptions& options,
          Processes& processes);

  // Null at the end.
  const Tokens* peek() { return streams_[current_].peek(); }
  void advance();
  // Several sources share no epochs, and give 0.
  int64_t epoch() const { return streams_.size() == 1 ? streams_[0].epoch() : 0; }
  double progress() const { return streams_[0].progress(); }
  // What the sources put before a document, if they all do.
  std::optional<int32_t> bos() const { return bos_; }

  std::vector<int64_t> position() const;
  // None means the start.
  void seek(std::span<const int64_t> numbers);

 private:
  void choose();

  std::deque<DocumentStream> streams_;
  std::vector<double> weights_;
  std::vector<int64_t> drawn_;
  size_t current_ = 0;
  std::optional<int32_t> bos_;
};

}  // namespace weft
