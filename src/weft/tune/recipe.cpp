#include "weft/tune/recipe.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "weft/base/arithmetic.h"
#include "weft/base/error.h"
#include "weft/config/fine_tuning.h"
#include "weft/config/key_table.h"
#include "weft/data/formats/scanner.h"
#include "weft/data/sample.h"
#include "weft/data/source.h"
#include "weft/job/job_config.h"
#include "weft/job/options/data.h"

namespace weft::tune {
namespace {

double to_one_digit(double value) { return std::stod(fmt::format("{:.0e}", value)); }

int64_t at_least_one(double value) { return std::max<int64_t>(1, std::llround(value)); }

int64_t longest_row(const Config& config) {
  constexpr int64_t kLongestRow = 8192;
  const int64_t positions = config.integer("trainable_position_size");
  return std::min({kLongestRow, config.integer("max_position_embeddings"),
                   positions > 0 ? positions : kLongestRow});
}

// Training would stop at such a row only when its turn came.
void refuse_bad_records(const DataOptions& options, const std::vector<FileSet>& sets) {
  if (!options.examples || options.max_bad_records > 0) return;
  int64_t bytes_left = 64 << 20;
  const Column column = Column::from(options);
  for (const FileSet& set : sets) {
    for (const DataFile& file : set.files) {
      for (const auto scanner = scan_range(file, column); const auto stored = scanner->next();) {
        try {
          parse_stored(file, *stored, column);
        } catch (const Error& error) {
          fail("{}\nTo skip a few such rows, add max_bad_records=1 or more", error.what());
        }
        bytes_left -= std::ssize(stored->bytes);
        if (bytes_left < 0) return;
      }
    }
  }
}

}  // namespace

DataFacts choose_validation(Choices& choices) {
  constexpr double kUsualFraction = 0.1;
  constexpr double kMostExamples = 500;
  constexpr double kFewestExamples = 20;
  constexpr double kMostTokens = 250000;
  constexpr double kFewestToSplit = 50;  // Fewer than five examples could not pick the best step.
  // Each row then holds one whole example.
  Config config = load_job_config(choices.sources(), Job::kData);
  config.derive("max_target_length", longest_row(config));
  config.derive("packing", false);
  if (!reads_examples(config)) config.derive("use_truncation", false);
  const std::optional<Tokenizer> tokenizer = tokenizer_for_data(config);
  const DataOptions options = data_options(config, Split::kTrain);
  const std::vector<FileSet> sets = find_data(options.files);
  refuse_bad_records(options, sets);
  const DataSample sample(options, sets, tokenizer);
  const auto trained_with = [&](double fraction) {
    DataOptions split = options;
    split.encoding.validation_fraction = fraction;
    DataSample::Extent extent = sample.extent(split);
    // Otherwise a long document counts as several.
    if (!std::exchange(split.packing.truncates, true)) extent.rows = sample.extent(split).rows;
    return extent;
  };
  const DataSample::Extent all = trained_with(0);
  if (all.rows == 0) {
    make_source(options, tokenizer)->next(1);  // It says what is wrong, if it can.
    fail("{} has nothing to train on", options.files.cited());
  }
  const auto facts = [&](const DataSample::Extent& trained) {
    return DataFacts{trained.rows, trained.tokens, all.longest, all.rows - trained.rows,
                     sample.is_whole()};
  };
  if (config.is_set("validation_fraction") || has_eval_data(config))
    return facts(trained_with(config.real("validation_fraction")));
  if (all.rows < kFewestToSplit ||
      (config.is_set("eval_interval") && config.integer("eval_interval") <= 0))
    return facts(all);
  const double enough = std::min(kMostExamples / all.rows, kMostTokens / all.tokens);
  const double least =
      to_one_digit(std::min(kUsualFraction, std::max(enough, kFewestExamples / all.rows)));
  // By chance, a small file may have no record in its first tenth of the hashes.
  for (const double fraction : {least, 2 * least, 3 * least}) {
    const DataFacts split = facts(trained_with(fraction));
    if (sample.is_whole() && (split.held_out < 1 || split.held_out > split.examples)) continue;
    choices.offer("validation_fraction", to_one_digit(fraction));
    return split;
  }
  return facts(all);
}

Recipe::Recipe(Choices& choices, const DataFacts& data)
    : choices_(choices), config_(load_job_config(choices.sources(), Job::kData)), data_(data) {
  // Below this, an adapter has room for all that the data can teach, and forgets less.
  constexpr double kMostTokensForAdapters = 10e6;
  prefers_adapters_ = config_.flag("use_dpo") || data.tokens < kMostTokensForAdapters;
  if (config_.is_set("trainable_parameters_mask")) prefers_adapters_ = false;
  prefers_adapters_ |= config_.flag("lora.enable_lora");
}

// Small data gets small batches, so that an epoch has some dozens of steps.
Recipe::Batch Recipe::choose_batch(int64_t devices) const {
  constexpr double kStepsInEpoch = 24;
  constexpr double kMostExamples = 32;
  constexpr int64_t kLongestPackedRow = 2048;
  constexpr int64_t kRowMultiple = 16;
  constexpr double kMostTokensOfText = 32768;
  const bool is_text = !reads_examples(config_);
  const bool packs = config_.flag("packing") && !config_.flag("use_dpo");
  const double fewest = config_.flag("use_dpo") ? 4 : 2;
  const double examples = std::clamp(data_.examples / kStepsInEpoch, fewest, kMostExamples) /
                          static_cast<double>(devices);
  const double tokens = is_text
                            ? std::clamp(data_.tokens / kStepsInEpoch, 256.0, kMostTokensOfText) /
                                  static_cast<double>(devices)
                            : examples * data_.tokens / data_.examples;
  // A document can go on in the next row. What the sample missed may be longer than what it has.
  const int64_t needed = is_text && packs ? 0 : data_.longest * (data_.is_exact ? 1 : 2);
  const int64_t filled = packs ? std::min(kLongestPackedRow, at_least_one(tokens)) : 0;
  const int64_t length = choices_.settle(
      "max_target_length",
      std::min(longest_row(config_), round_up(std::max(needed, filled), kRowMultiple)));
  return {length, at_least_one(packs ? tokens / static_cast<double>(length) : examples)};
}

// The usual rates are for a width of 4096, and narrower models want higher ones.
double Recipe::learning_rate(bool has_adapters) const {
  constexpr double kRateOfAdapters = 2e-4;
  const double width = std::pow(4096 / config_.real("emb_dim"), 0.8);
  const double objective = !config_.flag("use_dpo")             ? 1
                           : config_.text("dpo.algo") == "orpo" ? 0.5
                                                                : 0.1;
  return to_one_digit(kRateOfAdapters * std::min(width, 8.0) * objective / (has_adapters ? 1 : 10));
}

void Recipe::offer(int64_t devices) const {
  constexpr double kWantedSteps = 72;
  constexpr int64_t kMostEpochs = 8;
  constexpr double kEvaluations = 6;
  const Config& given = choices_.given();
  const bool has_adapters = choices_.settle("lora.enable_lora", prefers_adapters_);
  if (has_adapters && !frozen_type_.empty()) choices_.offer("lora.lora_weight_qtype", frozen_type_);
  choices_.offer("learning_rate", learning_rate(has_adapters));
  if (!reads_examples(config_)) choices_.offer("use_truncation", false, Choices::Shown::kNo);

  const auto [length, rows] = choose_batch(devices);
  const int64_t row_tokens = length * sequences_in_row(config_);
  // KTO compares a row with another prompt's, within its microbatch.
  const int64_t fewest = uses_algorithm(config_, "kto") ? 4 : 1;
  const int64_t most = std::max(fewest, microbatch_tokens_ / row_tokens);
  const int64_t passes = given.is_set("gradient_accumulation_steps")
                             ? given.integer("gradient_accumulation_steps")
                         : given.is_set("per_device_batch_size") ? 1
                                                                 : ceil_div(rows, most);
  const double batch = choices_.settle(
      "per_device_batch_size",
      static_cast<double>(std::clamp(ceil_div(rows, std::max<int64_t>(1, passes)), fewest, most)));
  choices_.offer("gradient_accumulation_steps", passes,
                 passes > 1 ? Choices::Shown::kYes : Choices::Shown::kNo);

  const bool packs = config_.flag("packing") && !config_.flag("use_dpo");
  const double in_epoch =
      std::max(1.0, (packs ? data_.tokens / static_cast<double>(length) : data_.examples) /
                        (batch * static_cast<double>(passes * devices)));
  const int64_t usual = data_.tokens > 20e6                                 ? 1
                        : data_.examples > 5000 || !reads_examples(config_) ? 2
                                                                            : 3;
  const int64_t epochs = choices_.settle(
      "num_epoch", given.is_set("steps")
                       ? at_least_one(std::ceil(given.real("steps") / std::floor(in_epoch)))
                       : std::clamp(at_least_one(kWantedSteps / in_epoch), usual, kMostEpochs));

  if (data_.held_out < 1 && !has_eval_data(config_)) return;
  const double steps =
      given.is_set("steps") ? given.real("steps") : in_epoch * static_cast<double>(epochs);
  const int64_t interval =
      choices_.settle("eval_interval", at_least_one(std::ceil(1.1 * steps / kEvaluations)));
  if (interval <= 0) return;
  choices_.offer("eval_start_step", interval - 1, Choices::Shown::kNo);
  choices_.offer("keep_best_checkpoint", true);
}

bool Recipe::economize(const Config& tried) {
  const bool has_adapters = tried.flag("lora.enable_lora");
  const int64_t tokens = std::min(
      microbatch_tokens_, at_least_one(tried.real("per_device_batch_size")) * row_length(tried));
  if (tokens > row_length(tried) && !choices_.given().is_set("per_device_batch_size")) {
    microbatch_tokens_ = tokens / 2;
  } else if (!has_adapters && !choices_.given().is_set("lora.enable_lora") &&
             !choices_.given().is_set("trainable_parameters_mask")) {
    prefers_adapters_ = true;
  } else if (has_adapters && frozen_type_ != "int4" &&
             !choices_.given().is_set("lora.lora_weight_qtype")) {
    frozen_type_ = frozen_type_.empty() ? "int8" : "int4";
  } else {
    return false;
  }
  return true;
}

void keep_recipe(const std::map<std::string, std::string>& saved, Choices& choices) {
  for (const char* key : {"validation_fraction", "lora.enable_lora", "lora.lora_weight_qtype",
                          "learning_rate", "use_truncation", "max_target_length",
                          "per_device_batch_size", "gradient_accumulation_steps", "num_epoch",
                          "eval_interval", "eval_start_step", "keep_best_checkpoint"}) {
    if (saved.contains(key) && saved.at(key) != find_key(key)->default_json)
      choices.offer(key, parse_json(saved.at(key)));
  }
  // More steps need more epochs.
  if (const Config& given = choices.given(); given.is_set("steps") && saved.contains("num_epoch")) {
    const auto then = [&](const char* key) { return parse_json(saved.at(key)).get<double>(); };
    const double growth = std::max(1.0, given.real("steps") / std::max(1.0, then("steps")));
    choices.offer("num_epoch", at_least_one(std::ceil(then("num_epoch") * growth)));
  }
  // A run of `weft train` may keep all of its checkpoints.
  if (const char* key = "max_num_checkpoints_to_keep"; saved.contains(key))
    choices.offer(key, parse_json(saved.at(key)), Choices::Shown::kNo);
}

}  // namespace weft::tune
