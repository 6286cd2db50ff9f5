#pragma once

#include "weft/base/function_ref.h"
#include "weft/base/setting.h"
#include "weft/io/json_fwd.h"
#include "weft/models/options.h"
#include "weft/nn/adapters.h"

// From LoRA's options to the weights that they mean.

namespace weft {

// Each adapter's rank and alpha.
class AdapterSizes {
 public:
  // `value_of` gives the value of a key. Throws if a pattern or its number is not valid.
  explicit AdapterSizes(FunctionRef<Json(const std::string&)> value_of);

  AdapterSize of(const std::string& weight) const;
  // Throws if a pattern matches none of these weights.
  void require_used(const std::map<std::string, AdapterSize>& adapted) const;

 private:
  struct Exception {
    std::string key;
    std::string text;
    NamePattern owners;
    double value;
  };

  AdapterSize usual_;
  std::vector<Exception> exceptions_;
};

// The weights within these modules. As in PEFT, an entry is the last levels of a module's name: in
// Transformers, or else in Weft.
std::set<std::string> weights_in_modules(const ModelOptions& model, const Strings& entries);

// Whether a value of lora.lora_module_path spells out the embedding or the output head.
bool names_a_table(const std::string& owners);

struct AdapterOptions {
  AdapterSizes sizes;
  Setting<std::string> module_path;  // A regular expression. Empty: attention's and the MLPs'.
  Setting<Strings> excluded_modules;
  Setting<Strings> saved_modules;  // They are trained whole.
  bool uses_dora = false;
};

// Throws if an option matches nothing.
Adapters find_adapters(const AdapterOptions& options, const ModelOptions& model);

}  // namespace weft
