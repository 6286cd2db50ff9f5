#include <utility>

#include "weft/checkpoint/formats/huggingface_layout.h"
#include "weft/checkpoint/formats/huggingface_weights.h"
#include "weft/checkpoint/formats/stores.h"
#include "weft/io/paths.h"
#include "weft/io/remote/hub_cache.h"
#include "weft/models/hf/vision_towers.h"

namespace weft {
namespace {

constexpr int64_t kMaxIndexBytes = 64 << 20;

// For the Hub, its snapshot in the cache.
std::string folder_at_hand(const std::string& folder) {
  return folder.starts_with("hf://") ? parent_of(fetch_from(folder, kModelConfigFile).value())
                                     : folder;
}

class HuggingFace final : public TensorStore {
 public:
  explicit HuggingFace(const std::string& folder) : folder_(folder) {
    imported = ImportFacts{folder};
    const std::optional<std::string> path = fetch_from(folder, kModelConfigFile);
    if (!path) fail("there is no Hugging Face model at {}: it has no {}", folder, kModelConfigFile);
    Json theirs = read_json(*path);
    describe(theirs, "");
    // A bucket is asked only where the model itself is in question.
    if (is_tied() || !is_remote(*path)) look_at_weights(theirs);
    for (const auto& item : layouts_) tensors.push_back(item.second.ours());
  }

  void read(const std::string& name, const Box& box, std::span<float> values) override {
    if (!weights_) open_weights();
    if (name.starts_with(kVisionPrefix)) claim_tower();
    const TensorLayouts& layouts = layouts_.at(name);
    Box one = box;
    const auto theirs = [&](const Box& wanted) {
      return read_theirs(layouts, one.origin[0], wanted);
    };
    if (layouts.experts() == 0) return layouts.read(box, theirs, values);
    one.shape[0] = 1;
    for (int64_t i = 0; i < box.shape[0]; ++i, ++one.origin[0])
      layouts.read(one, theirs, values.subspan(i * one.elements(), one.elements()));
  }

 private:
  bool is_tied() const { return config.at("logits_via_embedding") == "true"; }

  void describe(const Json& theirs, std::string_view circumstance) {
    const std::string where = join_path(folder_, kModelConfigFile).append(circumstance);
    try {
      config = keys_from_huggingface(theirs);
      text_model_ = text_model_of(theirs);
      has_towers = text_model_ != theirs;
      query_scale = further_query_scale(text_model_);
      check_quantization(text_model_);
      config["step_as_transformers"] = "true";
      constexpr int64_t kMostLayers = 1024;  // Their tensors are listed before any file shows them.
      if (parse_json(config.at("base_num_decoder_layers")) > kMostLayers)
        fail("it has {} layers, and the limit is {}", config["base_num_decoder_layers"],
             kMostLayers);
      const ModelOptions options = model_of(config, kModelConfigFile);
      imported->pairs_neighbours = options.rope.interleaved;
      layouts_ = huggingface_layouts(options, query_scale);
      add_tower(theirs);
      assume_types(theirs);
    } catch (const Error& error) {
      fail("{}: {}", where, error.what());
    } catch (const Json::exception& error) {
      fail("{}: a field is missing or of the wrong type: {}", where, error.what());
    }
  }

  void assume_types(const Json& theirs) {
    for (const Json* fields : {&std::as_const(text_model_), &theirs}) {
      for (const char* field : {"torch_dtype", "dtype"}) {
        const Json name = fields->value(field, Json());
        if (name == "float32" || name == "bfloat16" || name == "float16")
          config["stored_dtype"] = dump_json(name);
      }
    }
  }

  std::unique_ptr<HuggingFaceWeights> weights_in_folder(const std::string& folder) const {
    return std::make_unique<HuggingFaceWeights>(
        folder, text_model_, layouts_.at("token_embedder.embedding").theirs().name, has_towers);
  }

  void look_at_weights(Json& theirs) {
    bool has_own_head = false;
    try {
      unchecked_ = weights_in_folder(folder_at_hand(folder_));
      has_own_head = is_tied() && unchecked_->has_own_head();
    } catch (const Error&) {
      unchecked_.reset();  // Their first reader says what is wrong.
      return;
    }
    if (has_own_head) {
      (theirs.contains("thinker_config") ? theirs["thinker_config"]
                                         : theirs)["tie_word_embeddings"] = false;
      describe(theirs, ", whose tie_word_embeddings does not hold of the saved lm_head");
    }
    const auto [usual, wide] = unchecked_->stored_types();
    config["stored_dtype"] = dump_json(name_of(usual));
    config["float32_tensors"] = dump_json(wide);
  }

  // A tower that Weft cannot build is no obstacle to the text model.
  void add_tower(const Json& theirs) {
    try {
      std::map<std::string, std::string> keys = vision_keys_from_huggingface(theirs);
      if (keys.empty()) return;
      std::map<std::string, std::string> all = config;
      all.insert(keys.begin(), keys.end());
      all["use_multimodal"] = "true";
      layouts_ = huggingface_layouts(model_of(all, kModelConfigFile), query_scale);
      config.merge(keys);
      imported->tower_obstacle.clear();
    } catch (const std::exception& error) {
      imported->tower_obstacle = error.what();
    }
  }

  void claim_tower() {
    if (has_claimed_tower_) return;
    Problems problems;
    for (const auto& [name, layouts] : layouts_) {
      if (name.starts_with(kVisionPrefix)) weights_->claim(layouts.theirs(), problems);
    }
    problems.raise_if_any(
        fmt::format("the vision tower of {} does not fit its {}", folder_, kModelConfigFile));
    has_claimed_tower_ = true;
  }

  std::vector<float> read_theirs(const TensorLayouts& layouts, int64_t expert,
                                 const Box& box) const {
    if (layouts.portions().empty()) return weights_->read(layouts.theirs(expert).name, box);
    const int64_t width = box.shape[1];
    std::vector<float> values(box.elements());
    for (const auto& [name, rows] : layouts.portions()) {
      const std::vector<float> own =
          weights_->read(name, {{0, box.origin[1]}, {std::ssize(rows), width}});
      for (int64_t i = 0; i < std::ssize(rows); ++i) {
        if (const int64_t row = rows[i] - box.origin[0]; row >= 0 && row < box.shape[0])
          std::copy_n(&own[i * width], width, &values[row * width]);
      }
    }
    return values;
  }

  void open_weights() {
    std::unique_ptr<HuggingFaceWeights> weights = std::move(unchecked_);
    if (!weights) {
      weights = weights_in_folder(folder_);
      if (is_tied() && weights->has_own_head())
        fail(
            "{} has tie_word_embeddings, but its lm_head is not its embedding; now that the "
            "weights are downloaded, run the command again",
            folder_);
    }
    if (is_tied()) weights->merge_tied_copies();
    Problems problems;
    for (const auto& item : layouts_) {
      if (item.first.starts_with(kVisionPrefix)) continue;
      for (const TensorPair::Portion& portion : item.second.portions())
        weights->claim(item.second.theirs(portion), problems);
      if (!item.second.portions().empty()) continue;
      for (int64_t expert = 0; expert < std::max<int64_t>(1, item.second.experts()); ++expert) {
        if (expert > 0 && !problems.empty()) break;  // There may be very many.
        weights->claim(item.second.theirs(expert), problems);
      }
    }
    const bool is_complete = problems.empty();
    for (const std::string& name : weights->unclaimed()) {
      if (is_complete || name.find(".experts.") == std::string::npos)
        problems.add("{} has no place in the model", excerpt(name));
    }
    problems.raise_if_any(
        fmt::format("the weights of {} do not fit its {}", folder_, kModelConfigFile));
    weights_ = std::move(weights);
  }

  std::string folder_;
  Json text_model_;
  bool has_claimed_tower_ = false;
  std::map<std::string, TensorLayouts> layouts_;
  std::unique_ptr<HuggingFaceWeights> unchecked_;
  std::unique_ptr<HuggingFaceWeights> weights_;
};

}  // namespace

std::unique_ptr<TensorStore> open_huggingface(const std::string& folder) {
  return std::make_unique<HuggingFace>(folder);
}

bool keys_await_weights(const std::string& folder, const std::map<std::string, std::string>& keys) {
  if (!folder.starts_with("hf://")) return false;
  const bool knows_type = keys.contains("stored_dtype");
  if (knows_type && keys.at("logits_via_embedding") != "true") return false;
  try {
    weight_files(folder_at_hand(folder));
    return false;
  } catch (const Error&) {
    const std::optional<std::string> index = fetch_from(folder, kWeightsIndexFile);
    return !knows_type || !index ||
           read_text_file(*index, kMaxIndexBytes).find("lm_head.weight") != std::string::npos;
  }
}

void fetch_weights(const std::string& folder) { weight_files(folder); }

}  // namespace weft
