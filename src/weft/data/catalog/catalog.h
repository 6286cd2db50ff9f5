#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "weft/base/setting.h"
#include "weft/data/record.h"
#include "weft/io/paths.h"

// From where the user says that the data is to its files.
namespace weft {

struct FileSet {
  std::vector<DataFile> files;
  double weight = 1;

  int64_t bytes() const;
};

struct NoFiles {
  std::string cited;  // The choice, if any, that calls for some.
};

struct GrainFiles {
  std::string patterns;      // A glob, or several with weights.
  std::string mixture_file;  // Lists them, in their place.
  std::optional<Format> format;
  bool joins_sentences = false;
  Setting<std::string> shares;  // Of Megatron's documents, for training and evaluation.
  bool allows_shares = false;
};

// The arguments of `datasets.load_dataset`.
struct HuggingFaceFiles {
  Setting<std::string> path;
  std::string pattern;  // Names the files, in place of a split.
  std::string name;
  std::string data_dir;
  std::string cited_detail;  // The name or data_dir, if one was given for this path.
  bool is_by_words = false;  // The files are chosen as early releases did.
};

struct TfdsFiles {
  Setting<std::string> folder;
  Setting<std::string> name;
};

struct DataLocation {
  std::variant<NoFiles, GrainFiles, HuggingFaceFiles, TfdsFiles> catalog;
  Setting<std::string> spec;       // The text of a SplitSpec.
  bool is_spec_stale = false;      // It was not set for this source.
  bool is_for_evaluation = false;  // The files were named for that alone.
  std::string cited_source;
  std::string cited;  // With the spec, if that is not the default.
};

// The tokenizer that token files must have been made by.
struct ExpectedTokenizer {
  std::string location;  // If it is empty, they must only agree with one another.
  std::string name;
  bool is_given = false;  // Otherwise one that cannot be loaded is passed over.
};

// Where a split's files are. The other split's are checked against them.
struct DataFiles {
  const DataLocation& of(Split which) const { return which == Split::kTrain ? train : eval; }
  const std::string& cited() const { return of(split).cited; }

  Split split = Split::kTrain;
  DataLocation train;
  DataLocation eval;
  ExpectedTokenizer tokenizer;
};

// One set, or those of a mixture. Throws if any has no file, if token files are another
// tokenizer's, or if evaluation data is also trained on without the user's having said so.
std::vector<FileSet> find_data(const DataFiles& files);

// The tokenizer that `weft data tokenize` recorded beside the run's token files, if it has any.
std::optional<Tokenizer> tokenizer_of_token_files(const DataFiles& files);

// The folder or repository that a data set's path names. Empty for a file or a format.
std::string huggingface_folder(const std::string& given);

// Whether Megatron's shares leave evaluation some documents.
bool has_evaluation_share(const std::string& shares);

std::optional<Format> format_by_name(const std::string& path);
bool is_compressed_by_name(const std::string& path);

// Without a format, each file's name must tell its own.
FileSet file_set(const std::vector<FileEntry>& entries, std::optional<Format> format);

}  // namespace weft
