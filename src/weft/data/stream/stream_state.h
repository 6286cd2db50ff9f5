#pragma once

#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "weft/base/random.h"
#include "weft/data/catalog/catalog.h"
#include "weft/io/share.h"

// A source's place in its epoch, as checkpoints hold it. Everything here is part of their format.
namespace weft {

// What the order of an epoch needs to know of a file.
struct FileExtent {
  int64_t size = 0;            // 0 if no record of it is used.
  bool is_sequential = false;  // It can be read only from its start.

  bool operator==(const FileExtent&) const = default;
};

std::vector<FileExtent> extents_of(const FileSet& set);

// A file as it was when its epoch began. One that has been dropped since keeps its room in the
// order, so that the others keep their places.
struct PlannedFile {
  static constexpr int64_t kGone = -1;

  int64_t index;  // Among the source's files.
  FileExtent extent;
};

// Some files' order in an epoch. An epoch has one plan, and one more each time that files join it.
struct EpochPlan {
  struct Run {
    int64_t first;
    int64_t count;
    std::optional<FileExtent> extent;  // Of one file that is no longer as it was.
  };

  // `extents` are of the source's files.
  std::vector<PlannedFile> files(const std::vector<FileExtent>& extents) const;
  void set_files(const std::vector<PlannedFile>& files, const std::vector<FileExtent>& extents);

  std::optional<RandomKey> key;  // Without one, the order is the files'.
  int64_t lanes = 0;             // While it is 0, this and the key are the run's to choose.
  int64_t first_window = 0;
  int64_t windows = 0;  // This and the next are measured when the plan is first used.
  int64_t grain = 0;
  std::vector<Run> runs;
};

// A document's id is its record's checksum, with a count that tells copies apart. A window is
// sorted by keys that do not depend on its other documents, so that "all below this key were read"
// stays true when files are repaired, dropped or added.
constexpr uint64_t document_id(uint64_t checksum, uint64_t copies_before) {
  return checksum + copies_before * 0x9E3779B97F4A7C15;
}
inline constexpr int kShortIdBits = 40;
constexpr int64_t short_id(uint64_t id) { return static_cast<int64_t>(id >> (64 - kShortIdBits)); }
inline int64_t shuffled_key(RandomKey key, uint64_t id) {
  return static_cast<int64_t>(random_bits(key, id) >> 2);
}
constexpr int64_t unshuffled_key(int64_t file, Share share) { return file << 38 | share >> 10; }

// The most documents that a position names as packed, but not yet trained on.
inline constexpr size_t kMostSpared = 4096;

// What an earlier run read of the windows that are left.
struct ReadMark {
  // The last is for an indexed run of the first release, whose keys were places in a permutation of
  // its records. It spares records by their numbers.
  enum Order : int64_t { kUnshuffled, kShuffled, kPermuted };

  Order order = kUnshuffled;
  RandomKey key = {};
  int64_t threshold = 0;        // The documents with lower keys were read,
  std::vector<int64_t> spared;  // but for those with these short ids.
  int64_t plans = 1;            // It is about the first so many.
  int64_t last_window = std::numeric_limits<int64_t>::max();
};

// A place in the order of the first release, in which a run finishes the epoch that it began so.
struct LegacyPlace {
  std::optional<RandomKey> key;
  int64_t lanes = 1;
  std::vector<int64_t> numbers;  // A DocumentStream's.
};

struct StreamState {
  // Takes its numbers from the front.
  static StreamState from(std::span<const int64_t>& numbers);
  void append_to(std::vector<int64_t>& numbers) const;

  int64_t epoch = 0;
  int64_t window = 0;
  int64_t next = 0;
  int64_t window_checksum = 0;   // 0 until the window has been read.
  int64_t bad_records = 0;       // In the epoch's earlier windows.
  std::optional<RandomKey> key;  // Shuffles the epoch's windows.
  int64_t threshold = 0;         // Above the key of the last document that was drawn.
  std::vector<EpochPlan> plans;  // None at an epoch's start.
  std::vector<ReadMark> marks;
  std::optional<LegacyPlace> legacy;
};

// For a message: its file, or what its files' paths share.
std::string name_of(const FileSet& set);

[[noreturn]] void refuse_position();

}  // namespace weft
