#include "weft/plan/layouts.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "weft/base/arithmetic.h"
#include "weft/base/error.h"
#include "weft/config/key_table.h"
#include "weft/job/options/model.h"

namespace weft::plan {
namespace {

constexpr const char* kBatchKey = "per_device_batch_size";
constexpr const char* kPassesKey = "gradient_accumulation_steps";
constexpr const char* kMicrobatchesKey = "num_pipeline_microbatches";
constexpr const char* kStageKey = "num_layers_per_pipeline_stage";
constexpr const char* kPipelinedKey = "pipeline_parallel_layers";
constexpr const char* kOffloadKey = "optimizer_memory_host_offload";
constexpr const char* kRingKey = "use_ring_of_experts";
constexpr const char* kOffloadedInputs = "decoder_layer_input=offload";

// For one device and pass. More would gain little speed, and spoil the learning.
constexpr int64_t kUsualTokens = 8192;
constexpr int64_t kMostTokens = 65536;

// The first two are where a search starts.
std::vector<Strings> remat_choices(bool has_host) {
  std::vector<Strings> choices;
  for (const char* name : {"full", "minimal_with_context", "none", "minimal",
                           "save_dot_with_context_except_mlp", "save_qkv_proj", "save_out_proj"})
    choices.push_back({std::string("remat_policy=") + name});
  choices.push_back({"remat_policy=custom", "context=device"});
  if (!has_host) return choices;
  choices.push_back({"remat_policy=custom", kOffloadedInputs, "qkv_proj=offload", "context=offload",
                     "out_proj=offload"});
  for (const char* more : {"qkv_proj=offload", "context=offload"})
    choices.push_back({"remat_policy=custom", kOffloadedInputs, more});
  choices.push_back({"remat_policy=custom", kOffloadedInputs});
  return choices;
}

std::string degree_key(const std::string& network, const std::string& axis) {
  return fmt::format("{}_{}_parallelism", network, axis);
}

int64_t size_of(const Layout& layout, const std::string& axis) {
  return layout.degrees.at(degree_key("ici", axis)) * layout.degrees.at(degree_key("dcn", axis));
}

std::vector<int64_t> divisors(int64_t number) {
  std::vector<int64_t> found;
  for (int64_t low = 1; low * low <= number; ++low) {
    if (number % low != 0) continue;
    found.push_back(low);
    if (low * low != number) found.push_back(number / low);
  }
  std::ranges::sort(found);
  return found;
}

std::optional<Layout> moved(Layout layout, const std::string& from, const std::string& to,
                            int64_t factor) {
  if (from == to || layout.degrees.at(from) % factor != 0) return std::nullopt;
  layout.degrees[from] /= factor;
  layout.degrees[to] *= factor;
  return layout;
}

}  // namespace

LayoutSpace::LayoutSpace(Config given, const Config& model, const Setup& setup, double batch_tokens)
    : given_(std::move(given)),
      model_(model_options(model)),
      layers_(std::ssize(model_.layers_of(model_.stack_name))),
      period_(model_.period_of(model_.stack_name)),
      length_(model.integer("max_target_length")),
      has_host_(setup.hardware.platform != "cpu") {
  const DeviceCounts counts = count_devices(setup.sources);
  slices_ = counts.slices;
  devices_ = counts.slices * counts.in_a_slice;
  read_degrees("ici", counts.in_a_slice,
               {"fsdp", "data", "tensor", "expert", "context", "pipeline"});
  read_degrees("dcn", counts.slices, {"data", "fsdp", "pipeline"});
  remats_ = is_free("remat_policy") ? remat_choices(has_host_) : std::vector<Strings>(1);
  // The keys that `custom` reads might be set, and mean nothing with another policy.
  std::erase_if(remats_, [&](const Strings& choice) {
    return std::ranges::any_of(
        choice, [&](const std::string& setting) { return !is_free(split(setting, '=')[0]); });
  });
  read_batch(batch_tokens);
  allows_padding_ = seeds().empty();
}

bool LayoutSpace::is_free(const std::string& key) const {
  return !given_.is_set(key) || given_.value(key) == -1 || given_.value(key) == "auto";
}

void LayoutSpace::read_degrees(const std::string& network, int64_t devices, const Strings& axes) {
  Strings fixed;
  int64_t left = devices;
  for (const Key& key : all_keys()) {
    if (!key.name.starts_with(network + '_') || !key.name.ends_with("_parallelism") ||
        !given_.value(key.name).is_number_integer())
      continue;
    const int64_t degree = base_.degrees[key.name] =
        is_free(key.name) ? 1 : given_.integer(key.name);
    if (!is_free(key.name)) fixed.push_back(given_.cite(key.name));
    left = degree > 0 && left % degree == 0 ? left / degree : 0;
  }
  Strings& free = free_degrees_[network];
  for (const std::string& axis : axes) {
    if (is_free(degree_key(network, axis))) free.push_back(degree_key(network, axis));
  }
  if (left == 0 || (left > 1 && free.empty()))
    fail("{}: no mesh of {} {} has these degrees", join(fixed, ", "), devices,
         network == "ici" ? "devices" : "slices");
  if (left > 1) base_.degrees[free[0]] = left;
}

void LayoutSpace::read_batch(double batch_tokens) {
  const double given_rows = std::trunc(given_.real(kBatchKey) * static_cast<double>(devices_));
  base_.passes = given_.integer(kPassesKey);
  base_.rows = is_free(kBatchKey) ? ceil_div(devices_ * kUsualTokens, length_)
                                  : static_cast<int64_t>(std::clamp(given_rows, 1.0, 0x1p40));
  if (batch_tokens == 0) {
    global_rows_ = is_free(kBatchKey) ? 0 : checked_product(base_.rows, base_.passes);
    return;
  }
  const double rows = batch_tokens / static_cast<double>(length_);
  if (rows != std::trunc(rows) || batch_tokens >= 0x1p31) {
    fail("--global-batch-tokens must be under 2^31, and a multiple of {}, such as {}",
         given_.cite("max_target_length"),
         std::max<int64_t>(
             1, std::llround(std::min(batch_tokens, 0x1p30) / static_cast<double>(length_))) *
             length_);
  }
  global_rows_ = static_cast<int64_t>(rows);
  splits_batch_ = is_free(kBatchKey) && is_free(kPassesKey);
  if (is_free(kBatchKey)) base_.rows = global_rows_ / base_.passes;
  if (is_free(kPassesKey)) base_.passes = global_rows_ / base_.rows;
  if (base_.rows * base_.passes != global_rows_) {
    fail("--global-batch-tokens is {} rows, which {} devices cannot take with {} and {}",
         global_rows_, devices_, given_.cite(kBatchKey), given_.cite(kPassesKey));
  }
}

// The fewest rows that leave no device with padding.
int64_t LayoutSpace::rows_unit(const Layout& layout) const {
  const int64_t stages = size_of(layout, "pipeline");
  const int64_t microbatches = stages == 1                 ? 1
                               : is_free(kMicrobatchesKey) ? stages * layout.microbatches
                                                           : given_.integer(kMicrobatchesKey);
  const bool experts_split_batch = given_.text("expert_shard_attention_option") == "fsdp";
  return size_of(layout, "data") * size_of(layout, "fsdp") * size_of(layout, "fsdp_transpose") *
         (experts_split_batch ? size_of(layout, "expert") : 1) * std::max<int64_t>(1, microbatches);
}

// Those past a whole number for each stage stay outside the pipeline.
int64_t LayoutSpace::pipelined_layers(const Layout& layout) const {
  const int64_t in_a_stage = is_free(kStageKey) ? layout.stage_cycles * period_
                                                : std::max<int64_t>(1, given_.integer(kStageKey));
  const int64_t round = size_of(layout, "pipeline") * in_a_stage;
  return layers_ / round * round;
}

bool LayoutSpace::suits_model(const Layout& layout) const {
  constexpr int64_t kShortestPart = 512;
  const auto suits = [&](const char* axis, bool holds) {
    return holds || size_of(layout, axis) == size_of(base_, axis);
  };
  const int64_t context = size_of(layout, "context");
  return suits("tensor", model_.attention.heads % size_of(layout, "tensor") == 0) &&
         suits("expert", model_.has_experts() &&
                             model_.mixture.router.experts % size_of(layout, "expert") == 0) &&
         suits("context", length_ % (2 * context) == 0 && length_ / context >= kShortestPart) &&
         (size_of(layout, "pipeline") == 1 || pipelined_layers(layout) > 0);
}

std::optional<Layout> LayoutSpace::settled(Layout layout) const {
  if (!suits_model(layout)) return std::nullopt;
  if (size_of(layout, "pipeline") == 1) layout.microbatches = layout.stage_cycles = 1;
  if (size_of(layout, "expert") == 1) layout.has_ring_of_experts = false;
  const int64_t unit = allows_padding_ ? 1 : rows_unit(layout);
  if (global_rows_ == 0) {
    layout.rows = round_up(std::max<int64_t>(1, layout.rows), unit);
    const bool is_large = layout.rows * length_ > devices_ * kMostTokens && layout.rows > unit;
    return is_large ? std::nullopt : std::optional(layout);
  }
  if (!splits_batch_) return layout.rows % unit == 0 ? std::optional(layout) : std::nullopt;
  if (global_rows_ % unit != 0) return std::nullopt;
  for (const int64_t passes : divisors(global_rows_ / unit)) {
    if (passes <= std::max<int64_t>(1, layout.passes)) layout.rows = global_rows_ / passes;
  }
  layout.passes = global_rows_ / layout.rows;
  return layout;
}

// The rest of each network's devices go to its first free axis.
std::vector<Layout> LayoutSpace::seed_meshes() const {
  std::vector<Layout> meshes = {base_};
  const auto branch = [&](const std::string& network, const std::string& axis,
                          const std::vector<int64_t>& sizes, size_t from) {
    const Strings& free = free_degrees_.at(network);
    if (!contains(free, degree_key(network, axis))) return;
    for (size_t index = 0, count = std::min(from, meshes.size()); index < count; ++index) {
      for (const int64_t size : sizes) {
        const std::optional<Layout> mesh =
            moved(meshes[index], free[0], degree_key(network, axis), size);
        if (mesh && size > 1 && suits_model(*mesh)) meshes.push_back(*mesh);
      }
    }
  };
  const int64_t slices =
      free_degrees_.at("dcn").empty() ? 1 : base_.degrees.at(free_degrees_.at("dcn")[0]);
  branch("ici", "tensor", {2, 4, 8, 16}, 1);
  branch("ici", "expert", {4, 16, 64}, 3);
  branch("ici", "data",
         {free_degrees_.at("ici").empty() ? 1 : base_.degrees.at(free_degrees_.at("ici")[0])}, 1);
  branch("ici", "pipeline", {4}, 1);
  // A batch of fewer rows than devices needs its rows split.
  if (global_rows_ > 0 && global_rows_ < devices_) {
    branch("ici", "context", {2, 4, 8, 16, 32, 64}, 5);
  } else if (length_ > kUsualTokens) {
    branch("ici", "context", {4, 16}, 1);
  }
  branch("dcn", "fsdp", {slices}, 3);
  branch("dcn", "pipeline", {slices}, 3);
  return meshes;
}

std::vector<Layout> LayoutSpace::seeds() const {
  std::vector<Layout> seeds;
  for (Layout layout : seed_meshes()) {
    if (splits_batch_) layout.passes = global_rows_ * length_ / (devices_ * kUsualTokens);
    for (layout.remat = 0; layout.remat < std::min<int64_t>(2, std::ssize(remats_));
         ++layout.remat) {
      if (const std::optional<Layout> seed = settled(layout)) seeds.push_back(*seed);
    }
  }
  // Offloading pays only with a large microbatch, which fits only with offloading, so no single
  // change leads there.
  Layout whole = base_;
  if (splits_batch_) whole.passes = 1;
  for (whole.remat = 0; whole.remat < std::ssize(remats_); ++whole.remat) {
    const std::optional<Layout> seed = settled(whole);
    if (seed && contains(remats_[whole.remat], kOffloadedInputs)) seeds.push_back(*seed);
  }
  return seeds;
}

void LayoutSpace::add_batch_moves(const Layout& layout, std::vector<Layout>& moves) const {
  const int64_t unit = allows_padding_ ? 1 : rows_unit(layout);
  if (global_rows_ == 0) {
    const int64_t step = round_up(std::max<int64_t>(1, layout.rows / 4), unit);
    for (const int64_t rows :
         {layout.rows / 2, layout.rows - step, layout.rows + step, layout.rows * 2})
      moves.emplace_back(layout).rows = rows;
  } else if (splits_batch_) {
    const std::vector<int64_t> choices = divisors(global_rows_ / unit);
    const auto more = std::ranges::upper_bound(choices, layout.passes);
    for (const int64_t passes : {int64_t{1}, layout.passes - 1,
                                 more == choices.end() ? layout.passes : *more, choices.back()})
      moves.emplace_back(layout).passes = passes;
  }
}

std::vector<Layout> LayoutSpace::neighbours(const Layout& layout) const {
  std::vector<Layout> moves;
  for (const auto& [network, keys] : free_degrees_) {
    for (const std::string& from : keys) {
      for (const std::string& to : keys) {
        // By each prime factor.
        for (const int64_t factor : divisors(layout.degrees.at(from))) {
          if (from != to && divisors(factor).size() == 2)
            moves.push_back(*moved(layout, from, to, factor));
        }
      }
    }
  }
  for (int remat = 0; remat < std::ssize(remats_); ++remat)
    moves.emplace_back(layout).remat = remat;
  add_batch_moves(layout, moves);
  const auto scale = [&](int64_t Layout::*count) {
    moves.emplace_back(layout).*count *= 2;
    if (layout.*count > 1) moves.emplace_back(layout).*count /= 2;
  };
  if (is_free(kMicrobatchesKey)) scale(&Layout::microbatches);
  if (is_free(kStageKey) && is_free("num_pipeline_repeats")) scale(&Layout::stage_cycles);
  if (has_host_ && is_free(kOffloadKey)) moves.emplace_back(layout).offloads_optimizer ^= true;
  if (model_.has_experts() && is_free(kRingKey))
    moves.emplace_back(layout).has_ring_of_experts ^= true;

  std::vector<Layout> valid;
  for (const Layout& move : moves) {
    if (const std::optional<Layout> next = settled(move)) valid.push_back(*next);
  }
  return valid;
}

Strings LayoutSpace::arguments(const Layout& layout) const {
  Strings arguments;
  const auto choose = [&](const std::string& key, const auto& value) {
    if (is_free(key)) arguments.push_back(fmt::format("{}={}", key, value));
  };
  for (const char* network : {"ici", "dcn"}) {
    for (const std::string& key : free_degrees_.at(network)) {
      const bool is_implied = given_.integer(key) == 1 || (key.starts_with("dcn") && slices_ == 1);
      if (layout.degrees.at(key) > 1 || !is_implied) choose(key, layout.degrees.at(key));
    }
  }
  // The rows are the product with the devices, cut to a whole number.
  const auto rows = static_cast<double>(layout.rows);
  const double share = rows / static_cast<double>(devices_);
  choose(kBatchKey,
         share * static_cast<double>(devices_) < rows ? std::nextafter(share, rows + 1) : share);
  if (layout.passes > 1) choose(kPassesKey, layout.passes);
  arguments.insert(arguments.end(), remats_[layout.remat].begin(), remats_[layout.remat].end());
  if (const int64_t stages = size_of(layout, "pipeline"); stages > 1) {
    choose(kMicrobatchesKey, stages * layout.microbatches);
    if (is_free("num_pipeline_repeats")) choose(kStageKey, layout.stage_cycles * period_);
    if (pipelined_layers(layout) < layers_) choose(kPipelinedKey, pipelined_layers(layout));
  }
  if (layout.offloads_optimizer) choose(kOffloadKey, true);
  if (layout.has_ring_of_experts) choose(kRingKey, true);
  return arguments;
}

LayoutKind LayoutSpace::kind_of(const Layout& layout) const {
  LayoutKind kind;
  for (const auto& [key, degree] : layout.degrees) {
    if (degree == 1) continue;
    const bool is_data = key.find("_data_") != std::string::npos;
    const bool splits_rows = is_data || key.find("_fsdp_") != std::string::npos;
    kind.parts.push_back(key);
    kind.complexity += splits_rows ? 1 : key.find("_pipeline_") == std::string::npos ? 2 : 3;
    // Only the gradients' all-reduce can wait for a slow network.
    if (key.starts_with("dcn") && !is_data) ++kind.complexity;
    if (!splits_rows) kind.model_degree *= degree;
  }
  const auto offloads = [&](bool holds, const char* what) {
    if (!holds) return;
    kind.parts.emplace_back(what);
    kind.complexity += 2;
  };
  offloads(contains(remats_[layout.remat], kOffloadedInputs), "offloaded activations");
  offloads(layout.offloads_optimizer, "an offloaded optimizer");
  return kind;
}

}  // namespace weft::plan
