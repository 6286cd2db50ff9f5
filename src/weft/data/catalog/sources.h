#pragma once

#include "weft/data/catalog/catalog.h"
#include "weft/data/catalog/slices.h"

// The kinds of source that the catalog knows, and what they share.
namespace weft {

inline constexpr const char* kMixtureKey = "grain_train_mixture_config_path";
inline constexpr const char* kHoldOutAdvice =
    "hold some data out with train_split='train[:90%]' eval_split='train[90%:]'";

// What is wanted of a source.
struct DataQuery {
  // Of files that `key` names, which are one split: train, or if they are evaluation's own, one of
  // evaluation's usual names too.
  std::vector<DataFile> select_from_named(std::vector<DataFile> files) const;

  const Config& config;
  Split split;
  std::string key;  // Names the source.
  std::string spec_key;
  SplitSpec spec;
};

std::string text_or_empty(const Config& config, const std::string& key);
// Whether `key` is left over from an earlier layer, such as a file whose data an argument replaced.
bool is_overruled(const Config& config, const std::string& key, const std::string& by);
[[noreturn]] void refuse_split(const std::string& name, const Strings& known);

std::vector<FileSet> find_grain(const DataQuery& query);
// Whether mmap_npy_split leaves evaluation some documents.
bool has_evaluation_share(const Config& config);

FileSet find_tfds(const DataQuery& query);

FileSet find_huggingface(const DataQuery& query);
// Whether hf_path is a file.
bool is_lone_file(const Config& config);

}  // namespace weft
