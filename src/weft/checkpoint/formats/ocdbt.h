#pragma once

#include <map>
#include <string>

namespace weft {

// A value of a key-value store: some bytes of a file, or if there is no path, `bytes`.
struct StoredValue {
  std::string path;
  int64_t offset = 0;
  int64_t size = 0;
  std::string bytes;

  // Throws if the range is not within it.
  StoredValue part(int64_t first, int64_t count) const;
  std::string read() const;
};

using StoredValues = std::map<std::string, StoredValue>;

// The newest version of TensorStore's OCDBT database in a folder. Its nodes are verified.
StoredValues read_ocdbt(const std::string& folder);

// The files in a folder, by their paths below it.
StoredValues list_values(const std::string& folder);

}  // namespace weft
