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

// Whether the keys name such data. Neither opens a file.
bool has_train_data(const Config& config);
bool has_eval_data(const Config& config);

// For a job that only evaluates. A data set that its arguments name, with no train_split, is there
// to be scored, and is not a run's training data.
void settle_data_to_score(Config& config);

// One set, or those of a mixture. Throws if any has no file, if token files are another
// tokenizer's, or if evaluation data is also trained on without the user's having said so.
std::vector<FileSet> find_data(const Config& config, Split split);

// The tokenizer that `weft data tokenize` recorded beside the run's token files, if it has any.
std::optional<Tokenizer> tokenizer_of_token_files(const Config& config);

// The folder or repository that hf_path names. Empty for a file or a format.
std::string huggingface_folder(const Config& config);

// The key that selects the split's data, as messages cite it.
std::string cite_data(const Config& config, Split split);

std::optional<Format> format_by_name(const std::string& path);
bool is_compressed_by_name(const std::string& path);

// Without a format, each file's name must tell its own.
FileSet file_set(const std::vector<FileEntry>& entries, std::optional<Format> format);

}  // namespace weft
