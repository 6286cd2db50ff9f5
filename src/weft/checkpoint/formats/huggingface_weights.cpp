#include "weft/checkpoint/formats/huggingface_weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "weft/base/arithmetic.h"
#include "weft/checkpoint/formats/huggingface_layout.h"
#include "weft/io/paths.h"
#include "weft/io/remote/hub_cache.h"
#include "weft/models/hf/vision_towers.h"

namespace weft {
namespace {

constexpr const char* kOutputWeights = "lm_head.weight";
constexpr const char* kFp8Scales = "_scale_inv";
constexpr const char* kMxBlocks = "_blocks";
constexpr const char* kMxScales = "_scales";
constexpr int64_t kMxBlock = 32;

std::array<int64_t, 2> fp8_block_of(const Json& text_model) {
  const Json settings = text_model.value("quantization_config", Json());
  if (!settings.contains("weight_block_size") || settings.value("quant_method", "") != "fp8")
    return {128, 128};
  const std::vector<int64_t> sizes =
      json_counts(settings["weight_block_size"], "the weight_block_size");
  if (sizes.size() != 2 || std::ranges::min(sizes) == 0)
    fail("the weight_block_size must be two positive numbers");
  return {sizes[0], sizes[1]};
}

// Tables that old versions saved, and multi-token prediction, which Transformers does not run.
bool is_of_no_use(const std::string& name, const Json& text_model) {
  for (const char* table : {"rotary_emb.inv_freq", ".attn.bias", ".attn.masked_bias"}) {
    if (name.ends_with(table)) return true;
  }
  const Strings levels = split(name, '.');
  if (levels.size() < 3) return false;
  return levels[1] == "mtp" ||
         (levels[1] == "layers" && text_model.value("num_nextn_predict_layers", Json()) > 0 &&
          Json(parse_integer(levels[2]).value_or(0)) >=
              text_model.value("num_hidden_layers", Json()));
}

// Masks and positions, which are no weights.
bool is_of_whole_numbers(const StoredTensor& tensor) {
  return tensor.other_type.empty() ? tensor.dtype == DType::kInt32 || tensor.dtype == DType::kUint8
                                   : !tensor.other_type.starts_with('F');
}

}  // namespace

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
    if (!name.is_string() || base_name(name) != name.get<std::string>() ||
        !stays_inside(name.get<std::string>()))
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

std::string without_numbers(const std::string& name) {
  Strings levels = split(name, '.');
  for (std::string& level : levels) {
    if (parse_integer(level)) level = "*";
  }
  return join(levels, ".");
}

std::optional<std::string> name_in_text_model(const std::string& name) {
  for (const auto& [outer, inner] : {std::pair("model.language_model.", "model."),
                                     {"language_model.", ""},
                                     {"thinker.model.", "model."},
                                     {"thinker.lm_head.", "lm_head."},
                                     {"lm_head.", "lm_head."}}) {
    if (name.starts_with(outer)) return inner + name.substr(std::string_view(outer).size());
  }
  return std::nullopt;
}

void check_quantization(const Json& text_model) {
  const Json settings = text_model.value("quantization_config", Json());
  if (settings.is_null()) return;
  if (!settings.is_object() || !contains({"fp8", "mxfp4"}, settings.value("quant_method", "")))
    fail("quantization_config is not supported, except with the quant_method fp8 or mxfp4");
  fp8_block_of(text_model);
}

HuggingFaceWeights::HuggingFaceWeights(const std::string& folder, const Json& text_model,
                                       const std::string& embedding, bool is_part)
    : embedding_(embedding), fp8_block_(fp8_block_of(text_model)) {
  const std::string root = embedding.substr(0, embedding.find('.') + 1);
  for (const std::string& path : weight_files(folder)) {
    const SafetensorsReader& file = files_.emplace_back(path);
    for (const std::string& stored : file.names()) {
      if (const std::optional<std::string> own = is_part ? name_in_tower(stored) : std::nullopt)
        places_[*own] = {&file, file.find(stored)};
      std::optional<std::string> name = is_part ? name_in_text_model(stored) : stored;
      if (!name || file.find(stored)->elements() == 0) continue;
      if (!name->starts_with(root) && *name != kOutputWeights) name->insert(0, root);
      if (!is_of_no_use(*name, text_model)) places_[*name] = {&file, file.find(stored)};
    }
  }
}

bool HuggingFaceWeights::has_own_head() const {
  if (!places_.contains(kOutputWeights) || !places_.contains(embedding_)) return false;
  const Place& input = places_.at(embedding_);
  const Place& output = places_.at(kOutputWeights);
  const std::vector<int64_t>& shape = input.tensor->shape;
  if (output.tensor->shape != shape || shape.size() != 2) return true;
  constexpr int64_t kPartValues = 1 << 21;
  const int64_t step = std::max<int64_t>(1, kPartValues / shape[1]);
  std::vector<std::byte> first;
  std::vector<std::byte> second;
  // From the end, where the rows of added tokens are.
  for (int64_t end = shape[0]; end > 0; end -= step) {
    const Box box = {{std::max<int64_t>(0, end - step), 0}, {std::min(end, step), shape[1]}};
    if (input.tensor->dtype == output.tensor->dtype) {
      const int64_t row_bytes = shape[1] * size_of(input.tensor->dtype);
      for (const auto& [place, bytes] : {std::pair(&input, &first), {&output, &second}}) {
        bytes->resize(box.shape[0] * row_bytes);
        place->file->read_at(place->tensor->name, box.origin[0] * row_bytes, *bytes);
      }
      if (std::memcmp(first.data(), second.data(), first.size()) == 0) continue;
    }
    if (read_stored(embedding_, box) != read_stored(kOutputWeights, box)) return true;
  }
  return false;
}

void HuggingFaceWeights::merge_tied_copies() {
  if (!places_.contains(kOutputWeights)) return;
  places_.emplace(embedding_, places_[kOutputWeights]);
  places_.erase(kOutputWeights);
}

std::pair<DType, std::set<std::string>> HuggingFaceWeights::stored_types() const {
  const auto main = places_.find(places_.contains(embedding_) ? embedding_ : kOutputWeights);
  if (main == places_.end() || size_of(main->second.tensor->dtype) != 2)
    return {DType::kFloat32, {}};
  std::set<std::string> wide;
  for (const auto& [name, place] : places_) {
    if (place.tensor->dtype == DType::kFloat32 && !name.ends_with(kFp8Scales))
      wide.insert(without_numbers(name));
  }
  return {main->second.tensor->dtype, wide};
}

void HuggingFaceWeights::expect(const NamedShape& wanted, std::optional<DType> dtype,
                                Problems& problems) {
  if (!claimed_.insert(wanted.name).second) return;
  const auto place = places_.find(wanted.name);
  if (place == places_.end()) return problems.add("{} is missing", wanted.name);
  const StoredTensor& found = *place->second.tensor;
  if (found.shape == wanted.shape && (dtype ? found.dtype == dtype : is_float(found.dtype))) return;
  problems.add("{} is {} {}, and not the {} {}", wanted.name,
               found.other_type.empty() ? name_of(found.dtype) : found.other_type,
               format_shape(found.shape), dtype ? name_of(*dtype) : "floats",
               format_shape(wanted.shape));
}

std::optional<HuggingFaceWeights::Fused> HuggingFaceWeights::fused(const std::string& name) const {
  constexpr std::string_view kMark = ".experts.";
  const size_t at = name.find(kMark);
  if (at == std::string::npos || places_.contains(name)) return std::nullopt;
  const Strings rest = split(name.substr(at + kMark.size()), '.');
  const std::optional<int64_t> expert = parse_integer(rest[0]);
  if (!expert) return std::nullopt;
  const bool is_down = rest[1] == "down_proj";
  Fused found = {name.substr(0, at + kMark.size()) + (is_down ? "down_proj" : "gate_up_proj"),
                 *expert, is_down ? 1 : 2, rest[1] == "up_proj" ? 1 : 0};
  const auto place = places_.find(found.name);
  if (place == places_.end() || place->second.tensor->shape.size() != 3 ||
      *expert >= place->second.tensor->shape[0])
    return std::nullopt;
  return found;
}

void HuggingFaceWeights::claim(const NamedShape& wanted, Problems& problems) {
  const auto& [name, shape] = wanted;
  if (const std::optional<Fused> all = fused(name)) {
    expect({all->name, {places_.at(all->name).tensor->shape[0], all->parts * shape[0], shape[1]}},
           std::nullopt, problems);
  } else if (places_.contains(name + kMxBlocks) && !places_.contains(name) && shape.size() == 3 &&
             shape[1] % kMxBlock == 0) {
    expect({name + kMxBlocks, {shape[0], shape[2], shape[1] / kMxBlock, kMxBlock / 2}},
           DType::kUint8, problems);
    expect({name + kMxScales, {shape[0], shape[2], shape[1] / kMxBlock}}, DType::kUint8, problems);
  } else if (places_.contains(name) && places_.at(name).tensor->dtype == DType::kFloat8 &&
             shape.size() == 2) {
    expect(wanted, DType::kFloat8, problems);
    expect(
        {name + kFp8Scales, {ceil_div(shape[0], fp8_block_[0]), ceil_div(shape[1], fp8_block_[1])}},
        std::nullopt, problems);
  } else {
    expect(wanted, std::nullopt, problems);
  }
}

Strings HuggingFaceWeights::unclaimed() const {
  Strings names;
  for (const auto& item : places_) {
    if (!claimed_.contains(item.first) && !name_in_tower(item.first) &&
        !is_of_whole_numbers(*item.second.tensor))
      names.push_back(item.first);
  }
  return names;
}

std::vector<float> HuggingFaceWeights::read(const std::string& name, const Box& box) const {
  if (const std::optional<Fused> all = fused(name)) {
    const int64_t first_row = all->part * places_.at(all->name).tensor->shape[1] / all->parts;
    return read_stored(all->name, {{all->expert, first_row + box.origin[0], box.origin[1]},
                                   {1, box.shape[0], box.shape[1]}});
  }
  if (!places_.contains(name)) return read_mxfp4(name, box);
  return places_.at(name).tensor->dtype == DType::kFloat8 ? read_fp8(name, box)
                                                          : read_stored(name, box);
}

std::vector<float> HuggingFaceWeights::read_stored(const std::string& name, const Box& box) const {
  const Place& place = places_.at(name);
  std::vector<float> values(box.elements());
  copy_stored(*place.file, *place.tensor, NamedShape{name, place.tensor->shape}.whole(), box,
              values);
  return values;
}

// Each block of rows and columns has a factor.
std::vector<float> HuggingFaceWeights::read_fp8(const std::string& name, const Box& box) const {
  const NamedShape blocks = {name + kFp8Scales, places_.at(name + kFp8Scales).tensor->shape};
  const std::vector<float> factors = read_stored(blocks.name, blocks.whole());
  std::vector<float> values = read_stored(name, box);
  for (int64_t row = 0; row < box.shape[0]; ++row) {
    const float* of_row = &factors[(box.origin[0] + row) / fp8_block_[0] * blocks.shape[1]];
    for (int64_t column = 0; column < box.shape[1]; ++column)
      values[row * box.shape[1] + column] *= of_row[(box.origin[1] + column) / fp8_block_[1]];
  }
  return values;
}

// The box is of [experts, inputs, outputs]. An output's inputs come in blocks of 32 that share a
// power of two, with two to a byte and the first in its low bits.
std::vector<float> HuggingFaceWeights::read_mxfp4(const std::string& name, const Box& box) const {
  constexpr std::array<float, 8> kMagnitudes = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  constexpr int kExponentBias = 127;
  const int64_t first_block = box.origin[1] / kMxBlock;
  const int64_t blocks = ceil_div(box.origin[1] + box.shape[1], kMxBlock) - first_block;
  std::vector<float> values;
  values.reserve(box.elements());
  for (int64_t expert = box.origin[0]; expert < box.origin[0] + box.shape[0]; ++expert) {
    const std::vector<float> exponents = read_stored(
        name + kMxScales, {{expert, box.origin[2], first_block}, {1, box.shape[2], blocks}});
    const std::vector<float> bytes = read_stored(
        name + kMxBlocks,
        {{expert, box.origin[2], first_block, 0}, {1, box.shape[2], blocks, kMxBlock / 2}});
    for (int64_t row = 0; row < box.shape[1]; ++row) {
      for (int64_t output = 0; output < box.shape[2]; ++output) {
        const int64_t at = (output * blocks - first_block) * kMxBlock + box.origin[1] + row;
        const int code = static_cast<int>(bytes[at / 2]) >> (at % 2 * 4);
        const float magnitude = std::ldexp(
            kMagnitudes[code & 7], static_cast<int>(exponents[at / kMxBlock]) - kExponentBias);
        values.push_back((code & 8) != 0 ? -magnitude : magnitude);
      }
    }
  }
  return values;
}

}  // namespace weft
