#pragma once

#include "weft/decode/loaded_model.h"
#include "weft/job/job_spec.h"

// The models that one server offers: a base, and adapters that share its weights and its batch.
namespace weft {

inline constexpr size_t kMostServedAdapters = 256;

struct NamedAdapter {
  // Of NAME=PATH, or of a path that is its own name. Throws if there is nothing at the path.
  static NamedAdapter parse(const std::string& argument);

  std::string name;
  std::string path;
};

struct OfferedModel {
  std::string name;
  std::string parent;  // The name of an adapter's base.
  std::shared_ptr<LoadedModel> model;
};

struct ModelOffer {
  // In the order of their numbers.
  std::vector<Tokenizer> tokenizers_of_adapters() const;

  std::shared_ptr<LoadedModel> loaded;  // The weights as they are, with no adapter.
  std::vector<OfferedModel> models;     // The first is the job's own.
};

// The job's model, under that name or else its path's. If it has an adapter, its base follows, and
// then come these adapters and those of lora_input_adapters_path. Every process calls it.
ModelOffer load_offer(const JobSpec& spec, Runtime& runtime, const std::string& name = "",
                      std::vector<NamedAdapter> adapters = {});

}  // namespace weft
