#include "weft/io/paths.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/remote/object_store.h"

namespace weft {

namespace fs = std::filesystem;

bool is_remote(std::string_view path) {
  const size_t separator = path.find("://");
  return separator != std::string_view::npos && separator < path.find_first_of("/=");
}

void require_local(const std::string& path) {
  if (is_remote(path)) fail("{} is not a local path; use a local or mounted folder", path);
}

std::string join_path(std::string_view directory, std::string_view name) {
  if (directory.empty() || name.starts_with('/')) return std::string(name);
  return fmt::format("{}{}{}", directory, directory.ends_with('/') ? "" : "/", name);
}

std::string parent_of(const std::string& path) { return fs::path(path).parent_path(); }
std::string base_name(const std::string& path) { return fs::path(path).filename(); }

bool stays_inside(std::string_view path) {
  return !path.starts_with('/') && !is_remote(path) && path.find('\0') == std::string_view::npos &&
         !contains(split(path, '/'), "..");
}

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
  if (is_remote(path)) return is_file(path) || is_directory(path);
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool is_file(const std::string& path) {
  if (is_remote(path)) return store_for(path).open(path) != nullptr;
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool is_directory(const std::string& path) {
  if (is_remote(path)) return !list_directory(path).empty();
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

Strings list_directory(const std::string& directory) {
  Strings names;
  std::error_code error;
  if (is_remote(directory)) {
    for (const ObjectEntry& entry : store_for(directory).list(join_path(directory, ""), false))
      names.push_back(entry.name);
  } else if (is_directory(directory)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(directory, error))
      names.push_back(entry.path().filename());
  }
  if (error) fail("cannot list {}: {}", directory, error.message());
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

std::vector<FileEntry> files_under(const std::string& directory) {
  std::vector<FileEntry> files;
  if (is_remote(directory)) {
    for (const ObjectEntry& entry : store_for(directory).list(join_path(directory, ""), true))
      files.push_back({entry.name, entry.size});
  } else if (is_directory(directory)) {
    try {
      for (const fs::directory_entry& entry : fs::recursive_directory_iterator(
               directory, fs::directory_options::follow_directory_symlink)) {
        if (!entry.is_regular_file()) continue;
        files.push_back(
            {entry.path().lexically_relative(directory), static_cast<int64_t>(entry.file_size())});
      }
    } catch (const fs::filesystem_error& error) {
      fail("cannot list {}: {}", directory, error.code().message());
    }
  }
  std::ranges::sort(files, {}, &FileEntry::path);
  return files;
}

void make_directories(const std::string& directory) {
  if (directory.empty() || is_remote(directory)) return;
  std::error_code error;
  fs::create_directories(directory, error);
  if (error) fail("cannot create the folder {}: {}", directory, error.message());
}

void remove_file(const std::string& path) {
  if (is_remote(path)) return store_for(path).remove(path);
  remove_tree(path);
}

void remove_tree(const std::string& path) {
  if (is_remote(path)) {
    return is_file(path) ? remove_file(path) : store_for(path).remove_folder(join_path(path, ""));
  }
  std::error_code error;
  fs::remove_all(path, error);
  if (error) fail("cannot remove {}: {}", path, error.message());
}

void rename_durably(const std::string& from, const std::string& to) {
  require_local(from);
  File::open(from).sync();
  std::error_code error;
  fs::rename(from, to, error);
  if (error) fail("cannot rename {} to {}: {}", from, to, error.message());
  const std::string parent = parent_of(to);
  File::open(parent.empty() ? "." : parent).sync();
}

}  // namespace weft
