#pragma once

#include <optional>

#include "weft/base/random.h"
#include "weft/data/catalog/catalog.h"
#include "weft/data/formats/scanner.h"

namespace weft {

// The order in which an epoch takes the parts of some files. Checkpoints hold places in it, so the
// way that it cuts files is part of their format.
class PartOrder {
 public:
  // Without a key, it is the files whole and in order.
  PartOrder(FileSet set, std::optional<RandomKey> key);

  int64_t size() const { return firsts_.back(); }
  FilePart at(int64_t epoch, int64_t place) const;
  // The share of the bytes that is behind a point of a file, when they are in order.
  double progress(int64_t place, double within) const;

 private:
  FileSet set_;
  std::optional<RandomKey> key_;
  std::vector<int64_t> firsts_ = {0};        // Each file's first part, and the end.
  std::vector<int64_t> bytes_before_ = {0};  // Likewise.
};

struct LanePlace {
  int64_t part;  // In the epoch's order.
  Cursor cursor;
  int64_t records = 0;  // Read from that part.

  bool operator==(const LanePlace&) const = default;
};

// Reads every `stride`-th part of an order.
class Lane {
 public:
  Lane(const PartOrder& order, const Column& column, int64_t stride)
      : order_(order), column_(column), stride_(stride) {}

  // Costs nothing if the lane is there already.
  void seek(int64_t epoch, const LanePlace& place);
  // Nothing at the epoch's end. After a BadRecord, it can go on.
  std::optional<Record> next();

  const LanePlace& place() const { return place_; }
  double progress() const {
    return order_.progress(place_.part,
                           reader_ ? static_cast<double>(reader_->share()) / kWholeShare : 0);
  }

 private:
  const PartOrder& order_;
  const Column& column_;
  int64_t stride_;
  int64_t epoch_ = 0;
  LanePlace place_ = {};
  std::unique_ptr<Scanner> reader_;
};

}  // namespace weft
