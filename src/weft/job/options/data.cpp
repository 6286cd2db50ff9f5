#include "weft/job/options/data.h"

#include <algorithm>

#include "weft/base/log.h"
#include "weft/config/fine_tuning.h"
#include "weft/config/images.h"
#include "weft/config/key_table.h"
#include "weft/config/setting.h"
#include "weft/data/encoding.h"
#include "weft/job/options/tokenizer.h"

namespace weft {
namespace {

// Held-out records are read as the rest of their files are.
Split split_of_keys(const Config& config, Split split) {
  return config.real("validation_fraction") > 0 ? Split::kTrain : split;
}

// MLPerf's stream is by default for data that is token ids already.
EncodingOptions encoding_options(const Config& config, Split split) {
  const bool is_text = config.flag(key_for(split_of_keys(config, split), "tokenize_{}_data"));
  const bool chunks =
      config.is_null("use_stream_chunking") ? !is_text : config.flag("use_stream_chunking");
  return {is_text, tokenizer_options(config).framing,
          config.text("dataset_type") == "c4_mlperf" && chunks, config.real("validation_fraction")};
}

// Evaluation's fields are training's, unless they are named. They count as set only if changed.
Setting<Strings> example_columns(const Config& config, Split split, const char* pattern) {
  const bool has_own = config.origin(key_for(split, pattern)).is_changed;
  const std::string key = key_for(has_own ? split : Split::kTrain, pattern);
  return {config.value(key).is_string() ? Strings{config.text(key)} : config.strings(key),
          config.cite(key), config.origin(key).is_changed};
}

ExampleOptions example_options(const Config& config, Split split) {
  ExampleOptions options = {
      .has_preferences = config.flag("use_dpo"),
      .is_unpaired = uses_algorithm(config, "kto"),
      .makes_messages = config.flag("use_chat_template") || reads_images(config),
      .ignored_columns = config.strings("ignored_data_columns"),
      .image_columns = example_columns(config, split, "{}_image_column"),
      .images = image_options(config),
      .data_set = config.text("hf_path"),
      .image_root = config.text("image_root"),
      .chat = chat_options(config),
      .scores_prompts = config.flag("use_sft") && !config.flag("sft_train_on_completion_only"),
      .scores_all_rows = split == Split::kEval && config.flag("use_sft"),
      .length = config.integer("max_target_length")};
  if (!options.images || !options.image_columns.is_set)
    options.image_columns = {declines_images(config) ? Strings() : Strings{"image", "images"}};
  if (!config.is_null("dpo.max_prompt_length"))
    options.max_prompt_length = config.integer("dpo.max_prompt_length");
  return options;
}

// Evaluation keeps and scores every token.
PackingOptions packing_options(const Config& config, Split split) {
  const int64_t length = config.integer("max_target_length");
  const std::string& type = config.text("grain_packing_type");
  if (reads_examples(config)) {
    const std::optional<ImageGeometry> images = image_geometry(config);
    const bool packs = config.flag("packing") && !config.flag("use_dpo");
    return {
        .length = row_length(config),
        .max_segments = packs ? config.integer("max_segments_per_seq") : sequences_in_row(config),
        .truncates = true,
        .fits_best = type == "best_fit",
        .takes_examples = true,
        .takes_pairs = sequences_in_row(config) == 2,
        .counts_every_drop = split == Split::kEval,
        .max_tiles = images ? images->tiles_in_row : 0};
  }
  if (config.text("dataset_type") == "c4_mlperf")
    return {.length = length, .concatenates = true, .joins_documents = true};
  const bool truncates = split == Split::kTrain && config.flag("use_truncation");
  if (!config.flag("packing")) return {length, 1, truncates};
  const bool joins = type == "concat_then_split" && !config.flag("reset_attention_mask");
  return {.length = length,
          .max_segments = joins ? 0 : config.integer("max_segments_per_seq"),
          .truncates = truncates,
          .fits_best = type == "best_fit",
          .concatenates = type == "concat_then_split",
          .joins_documents = joins,
          .scores_across = !config.flag("eod_mask_loss")};
}

OrderOptions order_options(const Config& config, Split split) {
  const RandomKey key = split_words(config.integer("data_shuffle_seed"));
  if (split == Split::kEval) return {key};
  return {.key = key,
          .shuffles = config.flag("enable_data_shuffling"),
          .epochs = setting<int64_t>(config, "num_epoch"),
          .has_megatrons_epochs = config.text("dataset_type") == "grain" &&
                                  config.text("grain_file_type") == "mmap_npy",
          .has_given_steps = config.is_set("steps"),
          .steps_follow_data = config.flag("steps_from_data"),
          .repeats_first_batch = config.flag("reuse_example_batch")};
}

DataOptions options_for_files(const Config& config, DataFiles files) {
  const Split split = files.split;
  const bool has_examples = reads_examples(config);
  return {.is_synthetic = config.text("dataset_type") == "synthetic",
          .files = std::move(files),
          .columns = has_examples ? example_columns(config, split, "{}_data_columns")
                                  : setting<Strings>(config, key_for(split_of_keys(config, split),
                                                                     "{}_data_columns")),
          .model_reads_images = reads_images(config),
          .examples = has_examples ? std::optional(example_options(config, split)) : std::nullopt,
          .encoding = encoding_options(config, split),
          .packing = packing_options(config, split),
          .order = order_options(config, split),
          .vocab_size = config.integer("vocab_size"),
          .max_bad_records = config.integer("max_bad_records")};
}

}  // namespace

DataOptions data_options(const Config& config, Split split) {
  const bool is_synthetic = config.text("dataset_type") == "synthetic";
  return options_for_files(config, is_synthetic ? DataFiles{split} : data_files(config, split));
}

DataOptions saved_data_options(Config config, const std::map<std::string, std::string>& saved) {
  const Config defaults;
  config.derive("hf_file_choice", "by_words");  // Unless it was saved.
  for (const auto& [key, text] : saved) {
    const Json value = parse_json(text);
    if (find_key(key) == nullptr || config.value(key) == value) continue;
    config.set(key, value,
               {value == defaults.value(key) ? Layer::kDefault : Layer::kFile, "the checkpoint"});
  }
  return options_for_files(config, training_files(config));
}

// A run's steps are never fitted under mmap_npy, whichever dataset_type reads the files.
bool is_endless_data(const Config& config, size_t sources) {
  OrderOptions order = order_options(config, Split::kTrain);
  order.has_megatrons_epochs = config.text("grain_file_type") == "mmap_npy";
  return order.repeats_first_batch || order.repeats_for_steps(sources);
}

std::optional<Tokenizer> tokenizer_for_data(const Config& config) {
  const bool is_synthetic = config.text("dataset_type") == "synthetic";
  const auto is_needed = [&](Split split) {
    const bool is_read = split == Split::kTrain
                             ? has_train_data(config)
                             : config.integer("eval_interval") > 0 || has_eval_data(config);
    return is_read && encoding_options(config, split).needs_tokenizer() &&
           !std::ranges::all_of(find_data(data_files(config, split)), is_megatron);
  };
  if (config.text("tokenizer_path").empty()) {
    if (is_synthetic) return std::nullopt;
    if (std::optional<Tokenizer> own =
            tokenizer_of_token_files(data_files(config, Split::kTrain))) {
      own->check_fits(config.integer("vocab_size"));
      return own;
    }
    if (tokenizer_options(config).location.empty() ||
        !(is_needed(Split::kTrain) || is_needed(Split::kEval)))
      return std::nullopt;
  }
  try {
    Tokenizer tokenizer = load_tokenizer(tokenizer_options(config));
    tokenizer.check_fits(config.integer("vocab_size"));
    return tokenizer;
  } catch (const Error& error) {
    if (!is_synthetic) throw;
    log_warning("synthetic data needs no tokenizer, and checkpoints will carry none: {}",
                error.what());
    return std::nullopt;
  }
}

}  // namespace weft
