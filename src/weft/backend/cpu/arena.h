#pragma once

#include <cstdint>
#include <vector>

namespace weft::cpu {

// Memory that is live from step `first` to step `last`, both included.
struct Lifetime {
  int64_t bytes;
  int first;
  int last;
};

struct ArenaLayout {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

// Gives each block an aligned offset, apart from every block that is live with it.
ArenaLayout pack_arena(const std::vector<Lifetime>& blocks);

}  // namespace weft::cpu
