#include "weft/checkpoint/formats/huggingface.h"

#include <deque>
#include <set>

#include "weft/base/error.h"
#include "weft/checkpoint/formats/huggingface_layout.h"
#include "weft/config/load.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/io/remote/hub_cache.h"
#include "weft/io/safetensors.h"

namespace weft {
namespace {

constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kOutputWeights = "lm_head.weight";

std::set<std::string> weight_files(const std::string& folder) {
  if (const auto single = fetch_from(folder, kWeightsFile)) return {*single};
  const std::optional<std::string> index = fetch_from(folder, kWeightsIndexFile);
  if (!index) {
    fail(
        "{} has no {}. Weft does not read PyTorch's pickles; save the model again with "
        "Transformers",
        folder, kWeightsFile);
  }
  const Json contents = read_json(*index);
  if (!contents.contains("weight_map")) fail("{} has no weight_map", *index);
  std::set<std::string> names;
  for (const Json& name : contents["weight_map"]) {
    if (!name.is_string() || base_name(name) != name)
      fail("{} names a file outside its folder", *index);
    names.insert(name.get<std::string>());
  }
  std::set<std::string> paths;
  for (const std::string& name : names) {
    const std::optional<std::string> path = fetch_from(folder, name);
    if (!path) fail("{} lacks {}, which its index names", folder, excerpt(name));
    paths.insert(*path);
  }
  return paths;
}

class HuggingFace final : public TensorStore {
 public:
  explicit HuggingFace(const std::string& folder) : folder_(folder) {
    const std::optional<std::string> path = fetch_from(folder, kModelConfigFile);
    if (!path) fail("there is no Hugging Face model at {}: it has no {}", folder, kModelConfigFile);
    const Json theirs = read_json(*path);
    try {
      config = keys_from_huggingface(theirs);
      if (const Json window = theirs.value("sliding_window", Json(4096));
          theirs["model_type"] == "mistral" && !window.is_null())
        window_ = window.get<int64_t>();
      const ModelOptions options = ModelOptions::from(load_config(
          {.inherited = config, .inherited_from = kModelConfigFile, .is_without_devices = true}));
      pairs_neighbours_ = options.rope.interleaved;
      layouts_ = huggingface_layouts(options);
    } catch (const Error& error) {
      fail("{}: {}", join_path(folder, kModelConfigFile), error.what());
    } catch (const Json::exception& error) {
      fail("{}: a field is missing or of the wrong type: {}", join_path(folder, kModelConfigFile),
           error.what());
    }
    for (const auto& item : layouts_) tensors.push_back(item.second.ours());
  }

  void read(const std::string& name, const Box& box, std::span<float> values) override {
    if (places_.empty()) open_weights();
    const TensorLayouts& layouts = layouts_.at(name);
    const auto [cover, their_box] = layouts.cover(box);
    const std::vector<float> theirs = read_theirs(layouts.theirs().name, their_box);
    if (cover == box) return layouts.to_ours(their_box, theirs, values);
    std::vector<float> covered(theirs.size());
    layouts.to_ours(their_box, theirs, covered);
    const auto read_at = [&](int64_t offset, std::span<std::byte> bytes) {
      std::memcpy(bytes.data(), &covered[offset / sizeof(float)], bytes.size());
    };
    StoredBlock{cover, DType::kFloat32, read_at}.copy_to(box, values);
  }

  void check_suits(const Config& chosen) const override {
    if (pairs_neighbours_ != (chosen.text("rope_type") == "llama3.1")) {
      fail(
          "{} pairs other features than {} does, which would scramble its attention; remove the "
          "key",
          chosen.cite("rope_type"), folder_);
    }
    if (window_ && chosen.integer("max_target_length") > *window_) {
      fail("{} attends within a window of {} tokens, which is not supported; lower {}", folder_,
           *window_, chosen.cite("max_target_length"));
    }
  }

 private:
  struct Place {
    const SafetensorsReader* file;
    const StoredTensor* tensor;
  };

  std::vector<float> read_theirs(const std::string& name, const Box& box) const {
    const Place& place = places_.at(name);
    const auto read_at = [&](int64_t offset, std::span<std::byte> bytes) {
      place.file->read_at(place.tensor->name, offset, bytes);
    };
    std::vector<float> values(box.elements());
    StoredBlock{NamedShape{name, place.tensor->shape}.whole(), place.tensor->dtype, read_at,
                is_remote(place.file->path())}
        .copy_to(box, values);
    return values;
  }

  void open_weights() {
    for (const std::string& path : weight_files(folder_)) {
      const SafetensorsReader& file = files_.emplace_back(path);
      for (const std::string& name : file.names()) {
        const bool is_full = name.starts_with("model.") || name == kOutputWeights;
        if (!name.ends_with("rotary_emb.inv_freq"))
          places_[is_full ? name : "model." + name] = {&file, file.find(name)};
      }
    }
    if (config.at("logits_via_embedding") == "true") merge_tied_copies();
    Problems problems;
    std::map<std::string, Place> unused = places_;
    for (const auto& item : layouts_) {
      const NamedShape& wanted = item.second.theirs();
      if (unused.erase(wanted.name) == 0) {
        problems.add("{} is missing", wanted.name);
      } else if (const StoredTensor& found = *places_[wanted.name].tensor;
                 found.shape != wanted.shape || !is_float(found.dtype)) {
        problems.add("{} is {} {}, and not the floats {}", wanted.name, name_of(found.dtype),
                     format_shape(found.shape), format_shape(wanted.shape));
      }
    }
    for (const auto& item : unused)
      problems.add("{} has no place in the model", excerpt(item.first));
    problems.raise_if_any(
        fmt::format("the weights of {} do not fit its {}", folder_, kModelConfigFile));
  }

  // A tied matrix may be saved under either name, or both.
  void merge_tied_copies() {
    if (!places_.contains(kOutputWeights)) return;
    const StoredTensor& output =
        *places_.emplace(kEmbedding, places_[kOutputWeights]).first->second.tensor;
    Box sample = NamedShape{"", output.shape}.whole();
    if (!sample.shape.empty()) sample.shape[0] = std::min<int64_t>(sample.shape[0], 256);
    if (places_[kOutputWeights].tensor->shape != output.shape ||
        read_theirs(kEmbedding, sample) != read_theirs(kOutputWeights, sample))
      fail("{} has tie_word_embeddings, but its {} is not its embedding", folder_, kOutputWeights);
    places_.erase(kOutputWeights);
  }

  std::string folder_;
  bool pairs_neighbours_ = false;
  std::optional<int64_t> window_;
  std::map<std::string, TensorLayouts> layouts_;
  std::deque<SafetensorsReader> files_;
  std::map<std::string, Place> places_;
};

}  // namespace

std::unique_ptr<TensorStore> open_huggingface(const std::string& folder) {
  return std::make_unique<HuggingFace>(folder);
}

}  // namespace weft
