#pragma once

#include <map>
#include <vector>

#include "weft/io/paths.h"

namespace weft {

using FileEntries = std::vector<FileEntry>;

// Whether `datasets` passes over a file that matches: a hidden one, one in a folder such as
// __pycache__, or a data set's own metadata. A pattern that spells such a name out gets it.
bool is_passed_over(const std::string& path, const std::string& pattern);

// A data set's folder, local or remote, in which patterns match as they do for `datasets`.
class DatasetFolder {
 public:
  explicit DatasetFolder(std::string root) : root_(std::move(root)) {}

  const std::string& root() const { return root_; }
  // In the patterns' order, with their paths below the root. A file that matches two comes twice.
  // A pattern may match nothing, unless it has no wildcard.
  FileEntries matching(const Strings& patterns);

 private:
  void add_matches(const std::string& pattern, FileEntries& matches);
  const FileEntries& listing(const std::string& folder, bool is_recursive);

  std::string root_;
  std::map<std::pair<std::string, bool>, FileEntries> listings_;
};

using FilesBySplit = std::map<std::string, FileEntries>;

// The splits that the files' names tell. The first of these rules that finds data decides alone:
// data/SPLIT-00000-of-00001.*, a split's word in a folder's name, one in a file's name, and all
// files as train. `is_data` says whether what a rule has found for a split is any.
FilesBySplit splits_by_name(DatasetFolder& folder, bool (*is_data)(const FileEntries&));

// The files of a split under hf_file_choice=by_words, with whole paths. Saved runs hold places in
// these files, so the choice must never change. The card of `folder` has no say beside a data_dir.
FileEntries files_by_words(const std::string& folder, const std::string& data_dir,
                           const std::string& config_name, const std::string& split_name);

}  // namespace weft
