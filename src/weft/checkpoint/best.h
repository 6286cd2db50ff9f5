#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// The checkpoint of a run that had the lowest evaluation loss. It is the newest that holds a mark.
namespace weft {

inline constexpr const char* kBestMark = "best-so-far.json";

struct BestCheckpoint {
  int64_t step = 0;
  double loss = 0;
  std::string data;  // Identifies what the loss is of, since no other loss compares with it.
};

// These take a run's checkpoint_dir.
std::optional<int64_t> best_step(const std::string& directory, const std::vector<int64_t>& steps);
std::optional<BestCheckpoint> read_best(const std::string& directory);
void mark_best(const std::string& directory, const BestCheckpoint& best);
void forget_best(const std::string& directory);

}  // namespace weft
