#pragma once

#include <optional>
#include <vector>

#include "weft/data/record.h"
#include "weft/io/paths.h"

// From a configuration to the files that it means.
namespace weft {

struct FileSet {
  std::vector<DataFile> files;
  double weight = 1;

  int64_t bytes() const;
};

// One set, or those of a mixture. Throws if any has no file.
std::vector<FileSet> find_data(const Config& config, Split split);

// The key that selects the split's data, as messages cite it.
std::string cite_data(const Config& config, Split split);

std::optional<Format> format_by_name(const std::string& path);
bool is_compressed_by_name(const std::string& path);

// Without a format, each file's name must tell its own.
FileSet file_set(const std::vector<FileEntry>& entries, std::optional<Format> format);

FileSet find_tfds(const Config& config, Split which);
FileSet find_huggingface(const Config& config, Split split);

}  // namespace weft
