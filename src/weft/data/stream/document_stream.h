#pragma once

#include "weft/data/stream/lane.h"
#include "weft/data/stream/token_stream.h"

namespace weft {

// Lanes read parts of the files side by side, and what they give is shuffled a window at a time.
// With one lane and no key, that is the files' order. With more, it is the order of the first
// release, which its saved runs keep.
class DocumentStream final : public TokenStream {
 public:
  static constexpr size_t kPlaceInWindow = 2;  // Among a position's numbers.

  DocumentStream(const StreamInput& input, const StreamOptions& options);

  const Tokens* peek() override;
  void advance() override { ++next_; }
  int64_t epoch() const override { return start_.epoch; }
  void append_position(std::vector<int64_t>& numbers) const override;
  void seek(std::span<const int64_t>& numbers) override;

  // From 0 to 1, for one process reading the files in order.
  double progress() const { return lanes_[0].progress(); }

 private:
  struct WindowStart {
    int64_t epoch = 0;
    int64_t number = 0;
    std::vector<LanePlace> lanes;
  };

  WindowStart start_of_epoch(int64_t epoch) const;
  std::string read_own_share();
  void load();

  StreamInput input_;
  PartOrder order_;
  StreamOptions options_;
  int64_t bad_count_ = 0;  // In this epoch, since the last seek.
  LaneSharing sharing_;
  std::vector<Lane> lanes_;
  WindowStart start_;
  std::optional<WindowStart> following_;  // Once the window is loaded.
  std::vector<Tokens> window_;
  int64_t next_ = 0;
};

}  // namespace weft
