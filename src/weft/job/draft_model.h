#pragma once

#include "weft/decode/loaded_model.h"
#include "weft/job/job_spec.h"

namespace weft {

// The checkpoint at speculative_model. It has its own model keys, and the job's mesh and formats.
class DraftModel {
 public:
  // Throws unless it can draft for a model with this tokenizer. No weight is loaded yet.
  DraftModel(const JobSpec& spec, const Tokenizer& tokenizer, const Target& target);

  // The runtime then has the weights under the name "draft".
  std::unique_ptr<Runner> load(const LoadedModel& model, Runtime& runtime) const;

 private:
  Config config_;
  Checkpoint checkpoint_;
  DecodingLayoutOptions layout_;
};

}  // namespace weft
