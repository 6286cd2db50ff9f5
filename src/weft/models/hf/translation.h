#pragma once

#include "weft/base/error.h"
#include "weft/io/json.h"
#include "weft/models/options.h"

namespace weft {

class Config;

// Between a config.json's fields and Weft's keys. A family states each correspondence once, and it
// serves an import and an export. Whatever the other side cannot express is refused by name.
class Translation {
 public:
  // Which features their rotations pair.
  enum class Pairing {
    kHalves,
    kHalvesOnly,  // Their weights cannot be reordered to pair others.
    kNeighbours,
  };

  // An import, and an export.
  explicit Translation(Json fields) : fields_(std::move(fields)) {}
  Translation(const Config& config, const ModelOptions& model, Json fields)
      : config_(&config), model_(&model), fields_(std::move(fields)) {}

  bool imports() const { return config_ == nullptr; }
  // In an export only.
  const ModelOptions& model() const { return *model_; }
  Json& fields() { return fields_; }
  // In an export, those that are accounted for.
  Json& keys() { return keys_; }

  // What Transformers takes for fields that are left out, as the text of a JSON object.
  void assume(std::string_view defaults);
  // In an import, the field, which may be null.
  Json field(const std::string& name) const { return fields_.value(name, Json()); }
  // In an export, the key, after global_parameter_scale.
  Json key(const std::string& name);

  void same(const std::string& key, const std::string& field);
  // The field is null where the key is `none`.
  void nullable(const std::string& key, const std::string& field, const Json& none);
  // What their model always is in Weft's terms, and Weft's in theirs.
  void ours(const std::string& key, const Json& value);
  void theirs(const std::string& field, const Json& value);
  // The keys need no field.
  void ignore(const Strings& keys);
  // Names a field in an import, and a key in an export.
  void require(bool holds, const std::string& name) const;

  // The sizes and RoPE of a model like Llama, and its MLP's activation.
  void sizes(const char* mlp_field = "intermediate_size");
  void activation(const char* field = "hidden_act", const Strings& more = {"linear"});
  // With `has_windows`, layers with a window have rotations of their own.
  void rope(Pairing pairing = Pairing::kHalves, bool has_windows = false);
  // `width` is the field of an expert's. Without dense layers, base_mlp_dim is that too.
  void experts(const char* count, const char* width, bool has_dense_layers = false);

  // A list by layer, in which each `period`th layer is `last` and the others are `other`. The
  // period is `usual` unless the list says otherwise; it comes back.
  int64_t cycle(const char* field, const Json& other, const Json& last, int64_t usual);
  // layer_types, and the window.
  void windows(int64_t usual_period);

 private:
  Json stated_rope(bool has_windows) const;
  void read_rope(Json rope, Pairing pairing);
  Json written_rope(const RopeOptions& options) const;

  const Config* config_ = nullptr;
  const ModelOptions* model_ = nullptr;
  Json fields_;
  Json keys_ = Json::object();
};

}  // namespace weft
