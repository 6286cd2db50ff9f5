#include "weft/job/lineage.h"

#include "weft/base/error.h"
#include "weft/checkpoint/start.h"
#include "weft/config/key_table.h"
#include "weft/io/json.h"
#include "weft/job/saved_keys.h"

namespace weft {
namespace {

constexpr const char* kRowLength = "max_target_length";
constexpr const char* kBaseContext = "base_context_length";
constexpr const char* kTrainingFields = "unapplied_training_fields";
constexpr int kMostAncestors = 16;

// The default, if it was not saved.
Json recorded(const Checkpoint& checkpoint, const char* key) {
  return checkpoint.config().contains(key) ? saved_value(checkpoint, key)
                                           : parse_json(find_key(key)->default_json);
}

// Earlier releases recorded only where a run began, which may be gone.
std::optional<Checkpoint> ancestor_of(const Checkpoint& checkpoint, bool may_ask_hub,
                                      const OpenCheckpoints& opened) {
  const std::optional<Manifest>& manifest = checkpoint.manifest();
  if (!manifest) return std::nullopt;
  for (const char* key : {kWeightsKey, kFullStateKey}) {
    const std::string path = manifest->starts.contains(key) ? manifest->starts.at(key).path
                                                            : saved_start_path(*manifest, key);
    if (path.empty() || !(is_at_hand(path) || (may_ask_hub && path.starts_with("hf://")))) continue;
    try {
      return opened.at(path);
    } catch (const Error&) {
      // It is not needed to run the model.
    }
  }
  return std::nullopt;
}

int64_t rows_of(const Checkpoint& checkpoint) {
  return checkpoint.manifest() ? recorded(checkpoint, kRowLength).get<int64_t>() : 0;
}

// 0 if it is not known.
int64_t context_of_base(const Checkpoint& checkpoint, int depth, const OpenCheckpoints& opened) {
  const int64_t positions = recorded(checkpoint, "trainable_position_size");
  const int64_t stated = recorded(checkpoint, "max_position_embeddings");
  const int64_t carried = recorded(checkpoint, kBaseContext);
  // That key's default is DeepSeek's context, and otherwise says nothing.
  const bool is_stated = checkpoint.kind() == Checkpoint::Kind::kHuggingFace ||
                         stated != Config().integer("max_position_embeddings") ||
                         recorded(checkpoint, "decoder_block") == "deepseek";
  if (checkpoint.kind() == Checkpoint::Kind::kHuggingFace ||
      recorded(checkpoint, "step_as_transformers") == true) {
    if (positions > 0) return positions;
    if (is_stated) return std::clamp<int64_t>(stated, 0, 1 << 30);
  }
  if (carried > 0 || depth == kMostAncestors) return carried;
  const std::optional<Checkpoint> ancestor = ancestor_of(checkpoint, false, opened);
  return ancestor ? std::max(rows_of(*ancestor), context_of_base(*ancestor, depth + 1, opened)) : 0;
}

// A fine-tune's rows may have been fitted to its data, which is no limit on what the model can
// read.
int64_t unfitted_rows_of(const Checkpoint& checkpoint) {
  const bool is_fitted = recorded(checkpoint, "steps_from_data") == true &&
                         !recorded(checkpoint, kWeightsKey).get<std::string>().empty();
  return std::max(rows_of(checkpoint), is_fitted ? Config().integer(kRowLength) : 0);
}

void inherit_types(const Checkpoint& checkpoint, Job job, int depth, const OpenCheckpoints& opened,
                   ConfigSources& sources) {
  if (recorded(checkpoint, "stored_dtype") != "auto") {
    for (const char* key : {"stored_dtype", "float32_tensors"})
      sources.inherited[key] = dump_json(recorded(checkpoint, key));
  } else if (job == Job::kConvert && depth < kMostAncestors) {
    if (const std::optional<Checkpoint> ancestor = ancestor_of(checkpoint, true, opened))
      inherit_types(*ancestor, job, depth + 1, opened, sources);
  }
}

}  // namespace

void inherit_lineage(const Checkpoint& checkpoint, Job job, bool is_resumed,
                     const OpenCheckpoints& opened, ConfigSources& sources) {
  inherit_types(checkpoint, job, 0, opened, sources);
  // A run that trains without them does not hand them on.
  if (job == Job::kConvert)
    sources.inherited[kTrainingFields] = dump_json(recorded(checkpoint, kTrainingFields));

  const int64_t base = context_of_base(checkpoint, 0, opened);
  const bool is_new_run = job == Job::kTrain && !is_resumed;
  sources.inherited[kBaseContext] =
      std::to_string(is_new_run ? std::max(base, rows_of(checkpoint)) : base);
  int64_t length = 0;
  if (job == Job::kDecode && base > 0) {
    // Only a Hugging Face model states a limit.
    const bool is_stated = recorded(checkpoint, "step_as_transformers") == true;
    length = std::max(base, is_stated ? rows_of(checkpoint) : unfitted_rows_of(checkpoint));
  } else if (sources.inherited.contains(kRowLength)) {
    length = unfitted_rows_of(checkpoint);
  }
  const int64_t positions = recorded(checkpoint, "trainable_position_size");
  if (length > 0)
    sources.inherited[kRowLength] =
        std::to_string(positions > 0 ? std::min(length, positions) : length);
}

bool length_is_whole_context(const Config& config) {
  return !config.is_set(kRowLength) && config.integer(kRowLength) == config.integer(kBaseContext);
}

void require_same_training(const Checkpoint& checkpoint, const Config& config) {
  Strings noises;
  for (const std::string field : recorded(checkpoint, kTrainingFields)) {
    if (field.starts_with("output_router_logits")) {
      if (config.is_set("load_balance_loss_weight")) continue;
      fail(
          "{} has {}, with which Transformers adds a loss on the routing. Set "
          "load_balance_loss_weight for Weft's own such loss, or to 0 for none",
          checkpoint.path(), field);
    }
    // TRL turns dropout off for DPO.
    if (!config.flag("use_dpo") || field.starts_with("router_jitter_noise"))
      noises.push_back(field);
  }
  if (noises.empty() || !config.flag("enable_dropout") || config.is_set("dropout_rate")) return;
  fail(
      "{} has {}, which Weft cannot apply in training. Add enable_dropout=false to train without "
      "noise, or set dropout_rate for Weft's own dropout",
      checkpoint.path(), join(noises, ", "));
}

}  // namespace weft
