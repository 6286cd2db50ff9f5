#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "weft/base/text.h"
#include "weft/io/json_fwd.h"

namespace weft {

// One metric, by rising step.
struct Series {
  // A step that comes again was redone, and replaces the earlier one and all after it.
  void add(int64_t step, float value);
  void drop_from(int64_t step);

  std::vector<int64_t> steps;
  std::vector<float> values;
};

// What a run has reported so far.
struct History {
  // Empty if the run has none.
  const Series& series(const std::string& tag) const;
  std::string text(const std::string& tag) const;

  std::map<std::string, Series, std::less<>> scalars;
  std::map<std::string, std::string> texts;  // The latest of each, by key.
};

// Those in a folder, in the order in which they were begun.
Strings event_files(const std::string& folder);
// Keeps the scalars whose tags start with one of `prefixes`. The files may still be growing.
History read_events(std::span<const std::string> files, const Strings& prefixes);
// The same from a run's folder, a folder of event files, one such file, or a metrics_file.
History read_history(const std::string& path, const Strings& prefixes);

// A discarded value if the line is not JSON.
Json parse_metrics_line(std::string_view line);

}  // namespace weft
