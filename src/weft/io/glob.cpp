#include <fnmatch.h>
#include <glob.h>

#include <algorithm>
#include <filesystem>
#include <span>

#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

// Matching recurses on each folder of a pattern, and each ** multiplies its work.
void check_pattern(const std::string& pattern, bool has_braces) {
  constexpr int kMostDeepWildcards = 8;
  const size_t longest = has_braces ? 128 << 10 : 4096;
  if (pattern.size() > longest)
    fail("the pattern {} is longer than the limit of {} bytes; use wildcards", excerpt(pattern),
         longest);
  if (!has_braces && std::ranges::count(split(pattern, '/'), "**") > kMostDeepWildcards)
    fail("the pattern {} has ** more than {} times; one matches any folders", excerpt(pattern),
         kMostDeepWildcards);
}

void expand_braces(const std::string& pattern, Strings& patterns) {
  constexpr size_t kMaxPatterns = 4096;
  const size_t close = pattern.find('}');
  const size_t open = close == std::string::npos ? close : pattern.rfind('{', close);
  if (patterns.size() > kMaxPatterns || std::ranges::count(pattern, '{') > 64)
    fail("a pattern's braces may give at most {} choices", kMaxPatterns);
  check_pattern(pattern, open != std::string::npos);
  if (open == std::string::npos) return patterns.push_back(pattern);
  for (const std::string& choice : split(pattern.substr(open + 1, close - open - 1), ','))
    expand_braces(pattern.substr(0, open) + choice + pattern.substr(close + 1), patterns);
}

bool matches(std::span<const std::string> pattern, std::span<const std::string> names) {
  if (pattern.empty() || names.empty()) return pattern.empty() && names.empty();
  if (fnmatch(pattern[0].c_str(), names[0].c_str(), FNM_PERIOD) != 0)
    return pattern[0] == "**" && matches(pattern.subspan(1), names);
  if (pattern[0] != "**") return matches(pattern.subspan(1), names.subspan(1));
  return (pattern.size() == 1 && names.size() == 1) || matches(pattern.subspan(1), names) ||
         matches(pattern, names.subspan(1));
}

void add_local_matches(const std::string& pattern, std::vector<FileEntry>& entries) {
  glob_t found{};
  if (::glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found) == 0) {
    for (const char* path : std::span(found.gl_pathv, found.gl_pathc)) {
      std::error_code error;
      const auto size = static_cast<int64_t>(std::filesystem::file_size(path, error));
      if (!is_directory(path)) entries.push_back({path, error ? 0 : size});
    }
  }
  ::globfree(&found);
}

void add_listed_matches(const std::string& pattern, std::vector<FileEntry>& entries) {
  const size_t below = pattern.rfind('/', pattern.find_first_of("*?[")) + 1;
  const std::string folder = pattern.substr(0, below);
  const Strings wanted = split(pattern.substr(below), '/');
  for (const FileEntry& file : files_under(folder.empty() ? "." : folder)) {
    if (matches(wanted, split(file.path, '/'))) entries.push_back({folder + file.path, file.size});
  }
}

}  // namespace

std::vector<FileEntry> glob_entries(const std::string& pattern) {
  const bool is_wild = pattern.find_first_of("*?[{") != std::string::npos;
  if (!(is_wild && is_remote(pattern)) && is_file(pattern))
    return {{pattern, File::open(pattern).size()}};
  if (!is_wild && is_remote(pattern)) return {};
  Strings patterns;
  expand_braces(pattern, patterns);
  std::vector<FileEntry> entries;
  for (const std::string& one : patterns) {
    if (is_remote(one) || one.find("**") != std::string::npos) {
      add_listed_matches(one, entries);
    } else {
      add_local_matches(one, entries);
    }
  }
  std::ranges::sort(entries, {}, &FileEntry::path);
  entries.erase(std::ranges::unique(entries, {}, &FileEntry::path).begin(), entries.end());
  return entries;
}

Strings glob_files(const std::string& pattern) {
  Strings paths;
  for (const FileEntry& entry : glob_entries(pattern)) paths.push_back(entry.path);
  return paths;
}

}  // namespace weft
