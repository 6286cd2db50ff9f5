#pragma once

#include <atomic>
#include <mutex>

#include "weft/data/formats/scanner.h"

namespace weft {

// Holds blocks of bytes for any thread: the first few in memory, and the rest in a file with no
// name, which is compressed once it is large.
class ScratchBlocks {
 public:
  struct Handle {
    int64_t offset;
    int32_t stored_bytes;
    int32_t bytes;
  };

  explicit ScratchBlocks(int64_t plain_bytes) : plain_bytes_(plain_bytes) {}

  Handle add(std::string_view block);
  // Not while blocks are being added.
  std::string read(const Handle& handle) const;

 private:
  int64_t plain_bytes_;
  std::mutex mutex_;
  std::string held_;
  std::optional<File> file_;
  std::atomic<int64_t> size_ = 0;
};

// A file's records after one pass over it, in a form that can be entered anywhere. Shares are of
// the records' cost: their bytes, and a fixed amount for each.
class ScratchCopy {
 public:
  ScratchCopy(const DataFile& file, const Column& column, int64_t record_cost,
              ScratchBlocks& blocks);

  int64_t cost() const { return cost_; }
  std::unique_ptr<Scanner> scan(ShareRange range) const;

 private:
  class Reader;

  struct Block {
    int64_t first;  // The cost before its first record,
    int64_t last;   // and before its last.
    ScratchBlocks::Handle handle;
  };

  const ScratchBlocks& blocks_;
  int64_t record_cost_;
  int64_t cost_ = 0;
  std::vector<Block> index_;
};

}  // namespace weft
