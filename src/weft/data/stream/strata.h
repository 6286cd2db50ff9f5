#pragma once

#include "weft/base/function_ref.h"
#include "weft/data/formats/scanner.h"
#include "weft/data/stream/stream_state.h"

namespace weft {

// Checkpoints hold places in the order that these give, so only tests change them.
struct ShuffleSizes {
  int64_t window_bytes_per_lane = 64 << 10;
  int64_t small_source = 256 << 20;  // It is copied, and cut finely.
  int64_t least_part = 1 << 20;      // Of a larger source.
  int64_t most_part = 8 << 20;
  int64_t most_stagger = 32 << 20;  // How far into a part a lane may have to pass, to start.
  // These two do not change the order.
  int64_t plain_scratch = 1 << 30;
  int64_t tokens_skipped_exactly = 1 << 27;
};

// Cuts files, end to end, into parts, and the parts into a stratum for each lane. A lane takes its
// parts in a random order, at a pace that ends them with the epoch. So each window has the same
// share of every stratum, and which window holds a record follows from where the record lies.
class Strata {
 public:
  Strata(std::vector<PlannedFile> files, const EpochPlan& plan, const ShuffleSizes& sizes);

  const std::vector<PlannedFile>& files() const { return files_; }
  // Whether a file is read from a ScratchCopy.
  bool is_copied(int64_t file) const { return is_copied_[file]; }
  // The first and the end of the files that a lane reads from.
  std::pair<int64_t, int64_t> files_of(int64_t lane) const;

 private:
  friend class Stratum;

  int64_t file_of(int64_t part) const;
  int64_t bytes_before(int64_t part) const;
  int64_t first_part_of(int64_t lane) const;

  std::vector<PlannedFile> files_;
  std::optional<RandomKey> key_;
  int64_t lanes_;
  int64_t most_stagger_;
  std::vector<bool> is_copied_;
  std::vector<int64_t> first_parts_ = {0};  // Each file's, and the end.
  std::vector<int64_t> first_bytes_ = {0};  // Likewise.
};

// One lane's reading. What it has open is only a cache: any window can be asked for.
class Stratum {
 public:
  using Open = FunctionRef<std::unique_ptr<Scanner>(int64_t file, ShareRange range)>;
  using Visit = FunctionRef<void(int64_t file, const StoredRecord& record)>;

  Stratum(const Strata& strata, int64_t lane);

  void read(int64_t window, int64_t windows, Open open, Visit visit);

 private:
  // A range of a file, and the range of the epoch over which it is read.
  struct Piece {
    int64_t file;
    ShareRange range;
    ShareRange time;
    int64_t bytes;
  };

  int64_t part_at(int64_t place) const;
  Piece piece_at_hand() const;

  const Strata& strata_;
  std::optional<RandomKey> key_;
  int64_t first_part_;
  int64_t parts_;
  int64_t bytes_;
  Share stagger_ = 0;  // This much of the first part is left for last.
  int64_t place_ = 0;
  int64_t bytes_done_ = 0;
  int64_t next_window_ = 0;
  std::unique_ptr<Scanner> scanner_;
  std::optional<StoredRecord> pending_;
};

}  // namespace weft
