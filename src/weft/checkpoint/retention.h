#pragma once

#include <optional>
#include <set>

#include "weft/checkpoint/directory.h"
#include "weft/checkpoint/reader.h"

// Which of a run's checkpoints stay.
namespace weft {

class Retention {
 public:
  // Keeps so many of the newest, or all. Those that were saved by the clock, are pinned or are
  // `spared` do not count. Adapters that have no pins are looked for in the folders of
  // `neighbours`.
  Retention(std::optional<int64_t> keep, std::set<int64_t> spared, std::string neighbours)
      : keep_(keep), spared_(std::move(spared)), neighbours_(std::move(neighbours)) {}

  // Once the checkpoint of step `newest` is whole.
  void prune(const CheckpointDirectory& directory, int64_t newest);
  // Likewise. That one stays until another is the best.
  void keep_as_best(const CheckpointDirectory& directory, int64_t step);

 private:
  void pin_for_neighbours(const CheckpointDirectory& directory);

  std::optional<int64_t> keep_;
  std::set<int64_t> spared_;
  std::string neighbours_;
  std::optional<int64_t> best_;
};

// If the checkpoint was saved by the clock, the next save will leave it, as it would any other.
// Returns whether that changed anything, which takes the right to write there.
bool make_lasting(const std::string& checkpoint);

// Has the run that saved `base`, if any did, keep it for `owner`. False if that run could still
// remove it, because its folder cannot be written.
bool pin(const std::string& base, const std::string& owner);

// Pins the weights, or else copies them into `owner`. Returns the path at which they will stay.
std::string secure_base(const Checkpoint& base, const std::string& owner);

}  // namespace weft
