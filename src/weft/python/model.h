#pragma once

#include <memory>

#include "weft/decode/loaded_model.h"
#include "weft/io/json.h"
#include "weft/job/job_spec.h"

namespace weft::python {

// A model that stays loaded between calls, with the job and the runtime that it needs.
class Model {
 public:
  Model(const std::string& path, ConfigSources sources);

  // `request` has is_chat, prompts (each a text or a list of messages), and any of max_tokens,
  // temperature, top_k, top_p, seed and stop.
  Strings answer(const OrderedJson& request);

 private:
  Sampling sampling_for(const OrderedJson& request, DecodingCommand command) const;

  JobSpec spec_;
  Runtime runtime_;
  std::unique_ptr<LoadedModel> model_;
  uint64_t answered_ = 0;  // It moves the seed on, so that asking again samples afresh.
};

}  // namespace weft::python
