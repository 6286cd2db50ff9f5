#pragma once

#include "weft/data/packed_source.h"
#include "weft/data/stream/mixture.h"

namespace weft {

// Rows from files of any format and size. A position is where a window of rows starts in the
// documents, and a row of it. If the window starts inside a document, `window` counts the tokens
// before that. In training, the cursors go on to say which documents have been read, unless the run
// is a legacy one, which the first release began.
class StreamedSource final : public PackedSource {
 public:
  StreamedSource(const DataOptions& options, const std::vector<FileSet>& sets,
                 const std::optional<Tokenizer>& tokenizer, Processes& processes, bool is_legacy,
                 RowReading reading);

  DataPosition position() const override;
  void seek(const DataPosition& position) override;
  std::string fingerprint() const override { return fingerprint_; }
  // Compares the records that a resume reads again, and leaves the source at that position.
  Strings changes_since(std::string_view saved_fingerprint, const DataPosition& saved) override;
  void skip(int64_t rows) override;

  // Where each of the sources starts, to go on after a position.
  static std::vector<StreamState> states_after(const DataPosition& position, size_t sources);
  std::vector<StreamState> legacy_states(const DataPosition& position);
  void start_from(const std::vector<StreamState>& states);

 private:
  bool reach_row() override;
  void check_some_files();
  void load_window();
  void draw();
  int64_t room_taken_by(const Tokens& document) const;
  std::vector<PackedRow> fitted_rows(FunctionRef<const Tokens*()> peek);
  std::vector<PackedRow> concatenated_rows(FunctionRef<const Tokens*()> peek);

  Processes& processes_;
  std::vector<DataFile> local_files_;
  size_t checks_ = 0;
  StreamOptions options_;
  Mixture documents_;
  std::string fingerprint_;
  std::vector<int64_t> first_cursors_;  // Like those of position_, only the mixture's.
  std::optional<DataPosition> sought_;  // Until its window is loaded.
  std::vector<std::pair<size_t, StratifiedStream::Draw>> drawn_;  // For the rows, with sources.
  std::vector<StreamState> drawn_states_;                         // After them.
  int64_t offset_ = 0;                                            // In the document at hand.
};

}  // namespace weft
