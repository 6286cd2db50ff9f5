#pragma once

#include <optional>

#include "weft/base/progress.h"
#include "weft/checkpoint/reader.h"
#include "weft/config/config.h"
#include "weft/models/options.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft {

// The model that a conversion reads, with any adapter added in. It shows the progress of reading.
class ConversionSource {
 public:
  // `keys` are of a job of Job::kConvert.
  ConversionSource(Config keys, int64_t block_bytes);

  Strings tensor_names() const;
  // These two throw Interrupted after a signal.
  std::vector<float> read(const std::string& name, const Box& box);
  void note_done(const std::string& name, int64_t elements);

  Config config;
  ModelOptions model;
  Checkpoint checkpoint;
  int64_t parameters;
  std::vector<NamedShape> tensors;  // In the order that is cheapest to read.
  std::optional<Tokenizer> tokenizer;

 private:
  int64_t done_ = 0;
  ProgressBar bar_{"converting"};
};

}  // namespace weft
