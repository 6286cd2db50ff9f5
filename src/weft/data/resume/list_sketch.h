#pragma once

#include <cstdint>
#include <optional>
#include <vector>

// A list in a fixed room, from which it can be had back with the help of a list that is nearly the
// same. This is an invertible Bloom lookup table (Goodrich and Mitzenmacher, 2011) of each item
// with the name of the one before it.
namespace weft {

struct SketchItem {
  uint64_t name;  // Not 0, and no other item's.
  uint64_t value;

  bool operator==(const SketchItem&) const = default;
};

// Four numbers for each cell.
std::vector<uint64_t> sketch_list(const std::vector<SketchItem>& items, int64_t cells);

// Nothing if the lists differ too much. It can tell up to about one change for every five cells, or
// three times as many that are side by side.
std::optional<std::vector<SketchItem>> recover_list(std::vector<uint64_t> sketch,
                                                    const std::vector<SketchItem>& similar);

}  // namespace weft
