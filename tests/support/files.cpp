#include "support/files.h"

#include <cstdlib>
#include <filesystem>

#include "weft/base/error.h"
#include "weft/io/file.h"

namespace weft::testing {

TempDir::TempDir() : root_(std::filesystem::temp_directory_path() / "weft-test-XXXXXX") {
  if (mkdtemp(root_.data()) == nullptr) fail("cannot make {}", root_);
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(root_, ignored);
}

std::string TempDir::write(std::string_view name, std::string_view contents) const {
  make_directories(parent_of(path(name)));
  File::create(path(name)).write(contents);
  return path(name);
}

std::string source_path(std::string_view name) { return join_path(WEFT_SOURCE_DIR, name); }

std::string built_path(std::string_view name) { return join_path(parent_of(WEFT_BINARY), name); }

std::string reference_path(std::string_view name) {
  const char* chosen = std::getenv("WEFT_REFERENCE_DIR");
  return join_path(chosen != nullptr ? chosen : source_path("../shared/reference"), name);
}

std::string contents_of(const std::string& path) { return read_file(path, int64_t{1} << 30); }

std::vector<Json> json_lines(const std::string& path) {
  std::vector<Json> values;
  for (const std::string& line : split(contents_of(path), '\n')) {
    if (!line.empty()) values.push_back(parse_json(line));
  }
  return values;
}

}  // namespace weft::testing
