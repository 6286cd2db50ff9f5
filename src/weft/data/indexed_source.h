#pragma once

#include "weft/data/bad_records.h"
#include "weft/data/corpus.h"
#include "weft/data/encoding.h"
#include "weft/data/packed_source.h"
#include "weft/data/stream/stream_state.h"

namespace weft {

// An index of every line gives a full shuffle, at the price of reading all the files first. A
// position's cursors are the count of bad records before its window, and what has been read.
class IndexedSource final : public PackedSource {
 public:
  // A legacy run keeps the first release's order, and has no cursors.
  IndexedSource(const DataOptions& options, const FileSet& set,
                const std::optional<Tokenizer>& tokenizer, Processes& processes, bool is_legacy,
                RowReading reading);

  DataPosition position() const override;
  void seek(const DataPosition& position) override;
  std::string fingerprint() const override;

  // Where a stream of the same files starts, to go on after a position.
  static StreamState state_after(const DataPosition& position, int64_t files);
  StreamState legacy_state(const DataPosition& position, int64_t files);

 private:
  RandomKey epoch_key() const { return fold_in(options_.key, position_.epoch); }
  int64_t key_of(int64_t record) const;
  int64_t record_at(int64_t place);
  void check_start(int64_t max_bad_records) const;
  bool reach_row() override;
  void load_window();
  ReadMark read_mark() const;

  Processes& processes_;
  Split split_;
  bool is_legacy_;
  Encoding encoding_;
  Column column_;
  Corpus corpus_;
  OrderOptions options_;
  BadRecords bad_records_;
  std::vector<uint64_t> ids_;
  std::vector<int64_t> order_;
  int64_t ordered_epoch_ = -1;
  int64_t bad_before_ = 0;
  int64_t bad_after_ = 0;
  std::vector<int64_t> window_records_;
};

}  // namespace weft
