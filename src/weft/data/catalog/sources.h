#pragma once

#include "weft/data/catalog/catalog.h"
#include "weft/data/catalog/slices.h"

// The kinds of source that the catalog knows, and what they share.
namespace weft {

inline constexpr const char* kHoldOutAdvice =
    "hold some data out with validation_fraction=0.1 alone, or with train_split='train[:90%]' "
    "eval_split='train[90%:]'";

// What is wanted of a source.
struct DataQuery {
  // Of files that the user named, which are one split: train, or if they are evaluation's own, one
  // of evaluation's usual names too.
  std::vector<DataFile> select_from_named(std::vector<DataFile> files) const;

  const DataLocation& location;
  Split split;
  SplitSpec spec;
};

[[noreturn]] void refuse_split(const std::string& name, const Strings& known);

template <typename Files>
Files split_named(const std::string& name, const std::map<std::string, Files>& splits) {
  if (splits.contains(name)) return splits.at(name);
  Strings names;
  for (const auto& item : splits) names.push_back(item.first);
  refuse_split(name, names);
}

std::vector<FileSet> find_grain(const GrainFiles& grain, const DataQuery& query);
FileSet find_tfds(const TfdsFiles& tfds, const DataQuery& query);
FileSet find_huggingface(const HuggingFaceFiles& given, const DataQuery& query);

}  // namespace weft
