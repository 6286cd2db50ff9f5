#pragma once

#include "weft/cluster/processes.h"
#include "weft/data/stream/stream_state.h"
#include "weft/io/json_fwd.h"

// What a checkpoint keeps of each source's files: enough to notice a change, and to know the files
// that stay, in a room that does not grow with their number. It holds no path.
namespace weft {

// The counts and sizes of the files, and the weights. The first release saved only this.
std::string summary_of(const std::vector<FileSet>& sets);

// A list with an object for each source. The processes share the reading, and get the same.
Json list_sources(const std::vector<FileSet>& sets, Processes& processes);

// How many files a source's object stands for.
int64_t count_listed_files(const Json& source);

// For sources with the same summary. `now` lists `sets`.
Strings edits_since(const Json& saved, const Json& now, const std::vector<FileSet>& sets);

struct FormerSource {
  size_t source;  // Its place in the saved list.
  // Its files as they were, each with its index among those of today.
  std::vector<PlannedFile> files;
};

// The saved source that a set of files goes on from, if any. `now` is the set's object.
std::optional<FormerSource> find_former_source(const Json& saved, const Json& now,
                                               const FileSet& set);

}  // namespace weft
