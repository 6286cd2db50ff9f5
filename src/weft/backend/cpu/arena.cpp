#include "weft/backend/cpu/arena.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "weft/base/arithmetic.h"

namespace weft::cpu {

// Largest first, each into the lowest gap that holds it.
ArenaLayout pack_arena(const std::vector<Lifetime>& blocks) {
  constexpr int64_t kAlignment = 64;
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return blocks[i].bytes; });

  ArenaLayout layout = {std::vector<int64_t>(blocks.size())};
  std::multimap<int64_t, size_t> placed;
  for (const size_t index : order) {
    const Lifetime& block = blocks[index];
    int64_t offset = 0;
    for (const auto& [start, other_index] : placed) {
      const Lifetime& other = blocks[other_index];
      if (other.last < block.first || block.last < other.first) continue;
      if (offset + block.bytes <= start) break;
      offset = std::max(offset, round_up(start + other.bytes, kAlignment));
    }
    placed.emplace(offset, index);
    layout.offsets[index] = offset;
    layout.bytes = std::max(layout.bytes, round_up(offset + block.bytes, kAlignment));
  }
  return layout;
}

}  // namespace weft::cpu
