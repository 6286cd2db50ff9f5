#include "weft/io/paths.h"

#include <glob.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "weft/base/error.h"
#include "weft/io/file.h"

namespace weft {

namespace fs = std::filesystem;

bool is_remote(std::string_view path) {
  const size_t separator = path.find("://");
  return separator != std::string_view::npos && separator < path.find('/');
}

void require_local(const std::string& path) {
  if (is_remote(path)) {
    fail(
        "{} is not a local path, and Weft has no remote storage yet; use a local or mounted folder",
        path);
  }
}

std::string join_path(std::string_view directory, std::string_view name) {
  if (directory.empty() || name.starts_with('/')) return std::string(name);
  return fmt::format("{}{}{}", directory, directory.ends_with('/') ? "" : "/", name);
}

std::string parent_of(const std::string& path) { return fs::path(path).parent_path(); }
std::string base_name(const std::string& path) { return fs::path(path).filename(); }

std::string canonical_path(const std::string& path) {
  std::error_code error;
  const fs::path canonical = fs::canonical(path, error);
  return error ? path : canonical.string();
}

std::string expand_home(const std::string& path) {
  const char* home = std::getenv("HOME");
  if (home == nullptr || (path != "~" && !path.starts_with("~/"))) return path;
  return home + path.substr(1);
}

bool path_exists(const std::string& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool is_file(const std::string& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool is_directory(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

Strings list_directory(const std::string& directory) {
  if (!is_directory(directory)) return {};
  Strings names;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory, error)) {
    names.push_back(entry.path().filename());
  }
  if (error) fail("cannot list {}: {}", directory, error.message());
  std::sort(names.begin(), names.end());
  return names;
}

Strings glob_files(const std::string& pattern) {
  require_local(pattern);
  if (is_file(pattern)) return {pattern};
  glob_t found{};
  Strings paths;
  if (::glob(pattern.c_str(), GLOB_BRACE | GLOB_NOSORT, nullptr, &found) == 0) {
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  }
  ::globfree(&found);
  std::erase_if(paths, is_directory);
  std::sort(paths.begin(), paths.end());
  paths.erase(std::unique(paths.begin(), paths.end()), paths.end());
  return paths;
}

void make_directories(const std::string& directory) {
  require_local(directory);
  if (directory.empty()) return;
  std::error_code error;
  fs::create_directories(directory, error);
  if (error) fail("cannot create the folder {}: {}", directory, error.message());
}

void remove_tree(const std::string& path) {
  std::error_code error;
  fs::remove_all(path, error);
  if (error) fail("cannot remove {}: {}", path, error.message());
}

void rename_durably(const std::string& from, const std::string& to) {
  File::open(from).sync();
  std::error_code error;
  fs::rename(from, to, error);
  if (error) fail("cannot rename {} to {}: {}", from, to, error.message());
  const std::string parent = parent_of(to);
  File::open(parent.empty() ? "." : parent).sync();
}

}  // namespace weft
