#include "weft/checkpoint/formats/maxtext_names.h"

#include <algorithm>
#include <array>

#include "weft/base/error.h"

namespace weft {
namespace {

constexpr std::string_view kScanned = "decoder.layers.";
constexpr std::string_view kRemainder = "decoder.layers_remainder.";
constexpr std::string_view kDense = "decoder.dense_layers.";
constexpr std::string_view kWithExperts = "decoder.moe_layers.";
constexpr std::string_view kStaged = "decoder.pipeline_module.layers.";
constexpr std::string_view kAfterStages = "decoder.layers_outside_pipeline";
constexpr std::string_view kWithExpertsAfterStages = "decoder.moe_layers_outside_pipeline";
// Where the state that no gradient moves is kept.
constexpr const char* kUntrained = "nnx_aux";
constexpr int64_t kMaxLayers = 65536;
constexpr int64_t kMaxTensors = 1 << 20;

Strings levels_of(const std::string& array) {
  Strings levels = split(array, '.');
  if (levels.back() == "value") levels.pop_back();
  return levels;
}

bool is_optimizer(const Strings& levels) {
  return !levels.empty() && (levels[0] == "opt_state" || levels[0] == "optimizer");
}

// An array whose name has one of the marks above.
struct Stack {
  // The slice with `layer` for its indices, as that layer of the whole model.
  ArraySlice slice(const std::map<size_t, int64_t>& layer, int64_t number) const {
    NamedShape tensor = {fmt::format("{}_{}.{}", start, number, rest), array.shape};
    for (auto axis = layer.rbegin(); axis != layer.rend(); ++axis)
      tensor.shape.erase(tensor.shape.begin() + static_cast<int64_t>(axis->first));
    return {tensor, array.name, layer};
  }

  int64_t count_along(size_t axis) const {
    if (axis >= array.shape.size() || array.shape[axis] > kMaxLayers)
      fail("{} is not a stack of layers", array.name);
    return array.shape[axis];
  }

  // Before it is cut into so many layers.
  void check_layers(int64_t layers, const std::vector<ArraySlice>& slices) const {
    if (layers > kMaxLayers) fail("{} is not a stack of layers", array.name);
    if (std::ssize(slices) > kMaxTensors)
      fail("with {}, the checkpoint has more than the limit of {} tensors", array.name,
           kMaxTensors);
  }

  bool take(std::string_view level) {
    if (!rest.starts_with(level)) return false;
    rest.erase(0, level.size());
    return true;
  }

  // Takes a leading "<level>N." from the rest.
  std::optional<int64_t> take_number(std::string_view level) {
    const size_t dot = rest.find('.');
    const auto number = rest.starts_with(level)
                            ? parse_integer(rest.substr(level.size(), dot - level.size()))
                            : std::nullopt;
    if (!number || *number < 0 || *number > kMaxLayers) return std::nullopt;
    rest.erase(0, dot + 1);
    return number;
  }

  // One over the embedding.
  bool is_norm() const {
    return rest.ends_with("layer_norm.scale") || rest.ends_with("layernorm.scale") ||
           rest.find("pre_self_attention_norm") != std::string::npos;
  }
  bool is_trained() const { return !array.name.starts_with(kUntrained); }

  NamedShape array;
  std::string start;  // Of its layers' names, before their numbers.
  std::string rest;   // After the mark.
};

// param_scan_axis is not saved. It is 1 unless the shapes rule that out.
size_t scan_axis(std::vector<Stack> stacks, int64_t embed) {
  std::erase_if(stacks, [](const Stack& stack) { return !stack.is_trained(); });
  const bool is_second = std::ranges::all_of(stacks, [&](const Stack& stack) {
    const std::vector<int64_t>& shape = stack.array.shape;
    return shape.size() > 1 && shape[1] == stacks[0].array.shape[1] &&
           !(stack.is_norm() && shape[0] != embed);
  });
  return is_second ? 1 : 0;
}

// Each array is of one layer in a cycle, or of Qwen3-Next's like ones, on the axis after any that
// counts the cycles. Returns the number of layers.
int64_t add_cycles(std::vector<Stack> stacks, int64_t first, size_t axis, bool is_scanned,
                   std::vector<ArraySlice>& slices) {
  const size_t like_axis = is_scanned ? axis + 1 : axis;
  constexpr int64_t kLike = -1;
  constexpr int64_t kLast = -2;
  std::vector<int64_t> places;
  int64_t before_last = 0;
  for (Stack& stack : stacks) {
    places.push_back(stack.take("local_layers.")   ? kLike
                     : stack.take("global_layer.") ? kLast
                                                   : stack.take_number("layers_").value_or(0));
    before_last = std::max(before_last,
                           places.back() == kLike ? stack.count_along(like_axis) : places.back());
  }
  int64_t layers = 0;
  for (size_t i = 0; i < stacks.size(); ++i) {
    const size_t own_axis = stacks[i].is_trained() ? axis : 0;
    const int64_t cycles = is_scanned ? stacks[i].count_along(own_axis) : 1;
    layers = cycles * (before_last + 1);
    stacks[i].check_layers(layers, slices);
    for (int64_t cycle = 0; cycle < cycles; ++cycle) {
      for (int64_t like = 0; like < (places[i] == kLike ? stacks[i].count_along(like_axis) : 1);
           ++like) {
        std::map<size_t, int64_t> layer;
        if (is_scanned) layer[own_axis] = cycle;
        if (places[i] == kLike) layer[like_axis] = like;
        const int64_t place = places[i] == kLike   ? like
                              : places[i] == kLast ? before_last
                                                   : places[i];
        slices.push_back(stacks[i].slice(layer, first + cycle * (before_last + 1) + place));
      }
    }
  }
  return layers;
}

// A pipeline's arrays start with its repeats, if it has several, and then its stages. A stage's
// layers have an array each. Returns the number of layers.
int64_t add_staged(std::vector<Stack> stacks, std::vector<ArraySlice>& slices) {
  std::vector<int64_t> places;
  bool has_repeats = false;
  for (Stack& stack : stacks) {
    places.push_back(stack.take_number("layers_").value_or(0));
    has_repeats |= stack.is_norm() && stack.array.shape.size() > 2;
  }
  int64_t layers = 0;
  for (size_t i = 0; i < stacks.size(); ++i) {
    const int64_t per_stage = std::ranges::max(places) + 1;
    const int64_t stages = stacks[i].count_along(has_repeats ? 1 : 0);
    layers = stages * (has_repeats ? stacks[i].count_along(0) : 1) * per_stage;
    stacks[i].check_layers(layers, slices);
    for (int64_t turn = 0; turn < layers / per_stage; ++turn) {
      using Layer = std::map<size_t, int64_t>;
      slices.push_back(stacks[i].slice(
          has_repeats ? Layer{{0, turn / stages}, {1, turn % stages}} : Layer{{0, turn}},
          turn * per_stage + places[i]));
    }
  }
  return layers;
}

}  // namespace

std::optional<std::string> tensor_name(const std::string& array) {
  const Strings levels = levels_of(array);
  auto level = levels.begin();
  std::string name;
  if (is_optimizer(levels)) {
    level = std::ranges::find_if(levels,
                                 [](const std::string& own) { return own == "mu" || own == "nu"; });
    if (level == levels.end()) return std::nullopt;
    name = *level++;
  } else if (levels.size() > 2 && levels[0] == kUntrained && levels.end()[-2] == "gate" &&
             levels.back() == "bias") {
    ++level;
  } else if (levels.empty() ||
             !contains({"params", "model", "decoder", "token_embedder", "vision_encoder"},
                       *level)) {
    return std::nullopt;
  }
  if (contains(levels, "rngs")) return std::nullopt;
  while (level != levels.end() && (*level == "params" || *level == "model")) ++level;
  for (; level != levels.end(); ++level)
    name += (name.empty() ? "" : parse_integer(*level) ? "_" : ".") + *level;
  return name;
}

bool counts_steps(const std::string& array) {
  const Strings levels = levels_of(array);
  return levels == Strings{"step"} ||
         (is_optimizer(levels) && (levels.back() == "step" || levels.back() == "count") &&
          !tensor_name(array));
}

Box ArraySlice::within_array(Box box) const {
  for (const auto& [axis, index] : layer) {
    box.origin.insert(box.origin.begin() + static_cast<int64_t>(axis), index);
    box.shape.insert(box.shape.begin() + static_cast<int64_t>(axis), 1);
  }
  return box;
}

std::vector<ArraySlice> unstack(const std::vector<NamedShape>& arrays) {
  std::vector<ArraySlice> slices;
  std::map<std::string_view, std::vector<Stack>> stacks;
  int64_t embed = 0;
  const bool is_deepseek = std::ranges::any_of(arrays, [](const NamedShape& array) {
    return array.name.find("self_attention.wkv_a") != std::string::npos;
  });
  for (const NamedShape& array : arrays) {
    const std::string name = *tensor_name(array.name);
    if (name == "decoder.decoder_norm.scale" && !array.shape.empty()) embed = array.shape[0];
    const std::array marks = {
        kScanned, kRemainder, kDense, kWithExperts, kStaged, kAfterStages, kWithExpertsAfterStages};
    const auto* mark = std::ranges::find_if(
        marks, [&](std::string_view own) { return name.find(own) != std::string::npos; });
    if (mark == marks.end()) {
      slices.push_back({{name, array.shape}, array.name});
      continue;
    }
    const size_t at = name.find(*mark);
    // DeepSeek's dense layers are a stack of their own.
    const std::string_view kind = *mark == kDense ? "dense_layers"
                                  : is_deepseek   ? "moe_layers"
                                                  : "layers";
    const std::string_view stack = *mark == kWithExperts              ? kScanned
                                   : *mark == kWithExpertsAfterStages ? kAfterStages
                                                                      : *mark;
    stacks[stack].push_back({array, fmt::format("{}decoder.{}", name.substr(0, at), kind),
                             name.substr(at + mark->size())});
  }
  add_cycles(stacks[kDense], 0, scan_axis(stacks[kDense], embed), true, slices);
  const int64_t staged = add_staged(stacks[kStaged], slices);
  for (Stack& stack : stacks[kAfterStages]) {
    if (const std::optional<int64_t> number = stack.take_number("_")) {
      slices.push_back(stack.slice({}, staged + *number));
    } else {
      stack.rest.erase(0, 1);
      stacks[kScanned].push_back(stack);
    }
  }
  const size_t axis = scan_axis(stacks[kScanned], embed);
  const int64_t scanned = add_cycles(stacks[kScanned], staged, axis, true, slices);
  add_cycles(stacks[kRemainder], staged + scanned, axis, false, slices);
  return slices;
}

}  // namespace weft
