#pragma once

#include "weft/data/stream/document_stream.h"
#include "weft/data/stream/window_reader.h"

namespace weft {

// The records that a resumed run reads again are not those that it read before.
class ChangedRecords : public Error {
 public:
  using Error::Error;
};

// Each window holds the same share of every stratum of the files, and is shuffled.
class StratifiedStream final : public TokenStream {
 public:
  // A document that has been put in a row.
  struct Draw {
    int64_t epoch = -1;
    int64_t window = -1;
    int64_t short_id = -1;
  };

  StratifiedStream(StreamInput input, const StreamOptions& options);

  const Tokens* peek() override;
  void advance() override;
  int64_t epoch() const override { return state_.epoch; }
  void append_position(std::vector<int64_t>& numbers) const override { state().append_to(numbers); }
  void seek(std::span<const int64_t>& numbers) override;

  // Notes that the document at hand is used, though it may not yet be passed.
  Draw draw();
  // The state just after the last draw, in whose window a later run goes on.
  StreamState drawn_state() const;
  // Throws ChangedRecords unless the window is as it was when its position was saved.
  void check_window();
  // Goes to so many times the present distance from the start.
  void leap(double factor);

 private:
  struct Document {
    int64_t key;
    uint64_t id;
    Tokens tokens;
  };

  StreamState state() const;
  void restore(StreamState state);
  void prepare();
  void find_permuted_records(const ReadMark& mark);
  bool was_read(const WindowDocument::Origin& origin, uint64_t id) const;
  void load();
  void leave_window();

  StreamInput input_;
  StreamOptions options_;
  WindowReader reader_;
  StreamState state_;
  std::optional<StreamState> left_state_;  // Of the last window, until one of this one is drawn.
  bool is_prepared_ = false;
  std::optional<std::vector<Document>> window_;
  int64_t bad_records_ = 0;                            // With this window's.
  std::vector<std::pair<int64_t, int64_t>> permuted_;  // The files and offsets that a mark names.
  std::optional<DocumentStream> legacy_;
  bool is_drawn_ = false;  // The document at hand.
};

}  // namespace weft
