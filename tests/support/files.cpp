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

// A bundle's tests run far from the checkout that they were built in.
std::string source_path(std::string_view name) {
  const char* chosen = std::getenv("WEFT_SOURCE_DIR");
  return join_path(chosen != nullptr ? chosen : WEFT_SOURCE_DIR, name);
}

std::string built_path(std::string_view name) {
  return join_path(parent_of(canonical_path("/proc/self/exe")), name);
}

std::string reference_path(std::string_view name) {
  const char* chosen = std::getenv("WEFT_REFERENCE_DIR");
  return join_path(chosen != nullptr ? chosen : source_path("../shared/reference"), name);
}

void copy_tree(const std::string& from, const std::string& to) {
  for (const FileEntry& file : files_under(from)) {
    make_directories(parent_of(join_path(to, file.path)));
    copy_file(join_path(from, file.path), join_path(to, file.path));
  }
}

void flip_byte(const std::string& path, int64_t offset) {
  std::string contents = contents_of(path);
  contents.at(offset) ^= 1;
  write_file(path, contents);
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
