#include "weft/checkpoint/formats/stored_values.h"

#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"

namespace weft {

StoredValue StoredValue::part(int64_t first, int64_t count) const {
  if (first < 0 || count < 0 || first > size || count > size - first)
    fail("a part lies outside its value");
  return {path, offset + first, count, path.empty() ? bytes.substr(first, count) : ""};
}

std::string StoredValue::read() const {
  if (path.empty()) return bytes;
  const File file = File::open(path);
  if (offset < 0 || size < 0 || offset > file.size() || size > file.size() - offset)
    fail("{} has been cut short", path);
  return file.read_at(offset, size);
}

StoredValues list_values(const std::string& folder) {
  StoredValues values;
  for (const FileEntry& file : files_under(folder))
    values[file.path] = {join_path(folder, file.path), 0, file.size};
  return values;
}

}  // namespace weft
