#pragma once

#include <string>
#include <string_view>

#include "weft/base/text.h"

// Paths may be remote, unless a function says otherwise. A remote folder exists while it has files.
namespace weft {

struct FileEntry {
  std::string path;
  int64_t size;
};

// Whether `path` is a URL such as gs://bucket/object.
bool is_remote(std::string_view path);
void require_local(const std::string& path);

// As Python's os.path.join: an absolute `name` wins, and an empty one leaves a trailing slash.
std::string join_path(std::string_view directory, std::string_view name);
std::string parent_of(const std::string& path);
std::string base_name(const std::string& path);
// Whether a path that a file names, once joined to a folder, is sure to lie in that folder.
bool stays_inside(std::string_view path);
// One spelling for all the ways to reach a file.
std::string canonical_path(const std::string& path);
// Replaces a leading "~/" with the home directory.
std::string expand_home(const std::string& path);

bool path_exists(const std::string& path);
bool is_file(const std::string& path);
bool is_directory(const std::string& path);

// The names in `directory`, sorted; none if it does not exist.
Strings list_directory(const std::string& directory);
// The files at any depth in `directory`, sorted, with their paths below it.
std::vector<FileEntry> files_under(const std::string& directory);
// The files that match a shell pattern (*, ?, [a-z], {a,b}, and ** for any folders), sorted.
std::vector<FileEntry> glob_entries(const std::string& pattern);
Strings glob_files(const std::string& pattern);

void make_directories(const std::string& directory);
void remove_file(const std::string& path);
void remove_tree(const std::string& path);
// An atomic rename of a local file or folder, which is on disk when this returns.
void rename_durably(const std::string& from, const std::string& to);

}  // namespace weft
