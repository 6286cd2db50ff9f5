#pragma once

#include <span>

#include "weft/cluster/processes.h"
#include "weft/data/encoding.h"
#include "weft/data/stream/lane.h"

namespace weft {

struct StreamOptions {
  std::optional<RandomKey> key;  // Without one, the order is the files'.
  int64_t lanes = 1;
  int64_t epochs = 1;
  Channel channel = Channel::kMain;
};

// The documents of some files as tokens, epoch after epoch, in bounded memory. Several lanes read
// side by side, and what they give is shuffled a window at a time. The processes share the reading
// and tokenizing, and all get every document, so all must make the same calls.
class DocumentStream {
 public:
  DocumentStream(FileSet set, Column column, Encoding encoding, const StreamOptions& options,
                 Processes& processes);
  DocumentStream(const DocumentStream&) = delete;

  // The next document, which is never empty. Null at the end.
  const Tokens* peek();
  void advance() { ++next_; }
  // That of the document at hand.
  int64_t epoch() const { return start_.epoch; }

  void append_position(std::vector<int64_t>& numbers) const;
  // Takes its numbers from the front. None means the start.
  void seek(std::span<const int64_t>& numbers);

  // From 0 to 1, for one process reading the files in order.
  double progress() const { return lanes_[0].progress(); }

 private:
  struct WindowStart {
    int64_t epoch = 0;
    int64_t number = 0;
    std::vector<LanePlace> lanes;
  };

  WindowStart start_of_epoch(int64_t epoch) const;
  std::vector<int64_t> lanes_of(int64_t rank) const;
  int64_t readers_of(int64_t lane) const;
  std::string read_own_share();
  void load();

  PartOrder order_;
  Column column_;
  Encoding encoding_;
  StreamOptions options_;
  Processes& processes_;
  std::vector<Lane> lanes_;
  WindowStart start_;
  std::optional<WindowStart> following_;  // Once the window is loaded.
  std::vector<Tokens> window_;
  int64_t next_ = 0;
};

}  // namespace weft
