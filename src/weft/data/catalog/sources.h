#pragma once

#include "weft/data/catalog/catalog.h"
#include "weft/data/catalog/slices.h"

// The kinds of source that the catalog knows, and what they share.
namespace weft {

inline constexpr const char* kHoldOutAdvice =
    "hold some data out with train_split='train[:90%]' eval_split='train[90%:]'";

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

std::vector<FileSet> find_grain(const GrainFiles& grain, const DataQuery& query);
FileSet find_tfds(const TfdsFiles& tfds, const DataQuery& query);
FileSet find_huggingface(const HuggingFaceFiles& given, const DataQuery& query);

}  // namespace weft
