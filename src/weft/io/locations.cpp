#include "weft/io/locations.h"

#include <filesystem>

#include "weft/io/paths.h"

namespace weft {

std::string absolute_path(const std::string& path) {
  std::string place = path;
  if (!is_remote(path)) {
    std::error_code error;
    const std::filesystem::path whole = std::filesystem::weakly_canonical(
        std::filesystem::absolute(path.empty() ? "." : path, error), error);
    if (!error) place = whole;
  }
  while (place.size() > 1 && place.ends_with('/')) place.pop_back();
  return place;
}

bool lies_within(const std::string& path, const std::string& folder) {
  return join_path(absolute_path(path), "").starts_with(join_path(absolute_path(folder), ""));
}

}  // namespace weft
