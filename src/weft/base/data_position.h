#pragma once

#include <cstdint>
#include <vector>

namespace weft {

// Where a run is in its data. Documents are packed within windows of the shuffled stream, so a
// position needs no history.
struct DataPosition {
  int64_t epoch = 0;
  int64_t window = 0;  // For indexed files, the place in the epoch of its first document.
  int64_t row = 0;
  std::vector<int64_t> cursors;  // For streamed files, where the window starts in each.

  bool operator==(const DataPosition&) const = default;
};

}  // namespace weft
