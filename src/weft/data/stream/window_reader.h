#pragma once

#include <map>

#include "weft/data/stream/scratch_copy.h"
#include "weft/data/stream/token_stream.h"

namespace weft {

// A document of a window, and where it lies.
struct WindowDocument {
  struct Origin {
    int64_t plan;
    int64_t file;  // In the plan.
    Share share;
    int64_t ordinal;  // In its lane's window.
    int64_t offset;

    auto operator<=>(const Origin&) const = default;
  };

  Origin origin;
  uint64_t checksum;
  Tokens tokens;  // Or a fault.
};

// Reads and tokenizes the windows of an epoch's plans, with the other processes.
class WindowReader {
 public:
  WindowReader(const StreamInput& input, const StreamOptions& options);

  // Measures the plans that are new, and makes the copies that they need.
  void start(std::vector<EpochPlan>& plans);
  // In the files' order.
  std::vector<WindowDocument> read(int64_t window);

 private:
  // Of a sample of files.
  struct Probe {
    int64_t cost = 0;
    int64_t bytes = 0;
    int64_t grain = 0;
  };

  struct OpenPlan {
    EpochPlan plan;
    std::unique_ptr<Strata> strata;
    LaneSharing sharing;
    std::vector<std::pair<int64_t, Stratum>> lanes;  // This process's.
  };

  struct Unparsed {
    WindowDocument document;
    const DataFile* file;
    StoredRecord stored;  // Its bytes are in `bytes`.
    std::string bytes;
  };

  Probe probe(const std::vector<PlannedFile>& files) const;
  Probe probe(const DataFile& file) const;
  std::map<int64_t, int64_t> copy_files(const OpenPlan& open);
  std::vector<Unparsed> read_lane(int64_t plan, int64_t lane, int64_t window);
  std::string read_own_share(int64_t window);

  const StreamInput& input_;
  StreamOptions options_;
  std::vector<FileExtent> extents_;
  int64_t record_cost_;
  ScratchBlocks scratch_;
  std::vector<std::unique_ptr<ScratchCopy>> copies_;  // By the source's files.
  std::optional<Probe> probe_of_all_;
  std::vector<OpenPlan> plans_;
};

}  // namespace weft
