#pragma once

#include <algorithm>
#include <vector>

#include "weft/data/options.h"

namespace weft {

// A few records from across the training data, which tell its size without a pass over it. Records
// that cannot be read are left for training to report.
class DataSample {
 public:
  DataSample(const DataOptions& options, const std::vector<FileSet>& sets,
             std::optional<Tokenizer> tokenizer);

  // Whether it holds every record.
  bool is_whole() const { return std::ranges::all_of(sources_, &Source::is_whole); }
  bool is_mixture() const { return sources_.size() > 1; }

  struct Extent {
    double rows = 0;  // In an epoch; of a mixture, until every source has had one.
    double tokens = 0;
    int64_t longest = 0;  // Of the sample's documents, or of its examples' sequences.
  };
  // As these options tokenize and pack it.
  Extent extent(const DataOptions& options) const;

 private:
  struct Source {
    std::vector<Record> records;
    double total_records;
    double weight;
    bool is_megatron;
    bool is_whole;
  };

  std::optional<Tokenizer> tokenizer_;
  std::vector<Source> sources_;
};

// A random sample of the training documents, of about `bytes`, in which every source counts.
Strings sample_text(const DataOptions& options, int64_t bytes);

}  // namespace weft
