#include "weft/job/run_fitter.h"

#include <algorithm>
#include <cmath>

#include "weft/base/arithmetic.h"
#include "weft/base/brief_log.h"
#include "weft/config/fine_tuning.h"
#include "weft/config/images.h"
#include "weft/config/rampup.h"
#include "weft/job/options/data.h"

namespace weft {
namespace {

// KTO's batch needs two prompts, and a pair takes two rows of it.
double fewest_rows(const Config& config) { return uses_algorithm(config, "kto") ? 4 : 1; }

}  // namespace

bool RunFitter::is_left_open(std::string_view key) const {
  return !config_.is_set(key) && config_.origin(key).layer == Layer::kDefault;
}

bool RunFitter::steps_follow_data() const {
  if (config_.is_set("steps")) return false;
  if (config_.is_set("steps_from_data")) return config_.flag("steps_from_data");
  return may_choose() && !config_.is_set("learning_rate_schedule_steps") &&
         config_.text("dataset_type") != "c4_mlperf";
}

// Other keys, and a mesh that splits rows, may count on the length.
bool RunFitter::allows_any_length() const {
  return !reads_images(config_) && !config_.is_set("max_prefill_predict_length") &&
         config_.is_null("dpo.max_prompt_length") && !config_.flag("moba") &&
         config_.text("dataset_type") != "c4_mlperf" &&
         std::ranges::none_of(Strings{"context", "sequence", "tensor_sequence"},
                              [&](const std::string& axis) {
                                return config_.integer("ici_" + axis + "_parallelism") != 1 ||
                                       config_.integer("dcn_" + axis + "_parallelism") != 1;
                              });
}

int64_t RunFitter::steps_for(double rows) const {
  const std::vector<BatchStage> stages = batch_stages(config_);
  for (size_t i = 0;; ++i) {
    const double batch =
        static_cast<double>(stages[i].rows) * config_.real("gradient_accumulation_steps");
    const double steps = static_cast<double>(stages[i].first_step) + std::ceil(rows / batch - 1e-9);
    if (i + 1 == stages.size() || steps <= static_cast<double>(stages[i + 1].first_step))
      return std::llround(std::min<double>(steps, kMostSteps));
    rows -= batch * static_cast<double>(stages[i + 1].first_step - stages[i].first_step);
  }
}

void RunFitter::take_sample(const std::vector<FileSet>& sets) {
  tokenizer_ = tokenizer_for_data(config_);
  sample_.emplace(data_options(config_, Split::kTrain), sets, tokenizer_);
  extent_ = sample_->extent(data_options(config_, Split::kTrain));
}

void RunFitter::choose(const std::map<std::string, Json>& values) {
  for (const auto& [key, value] : values) keys_[key] = dump_json(value);
  config_ = reload_(keys_);
}

void RunFitter::fit_batch() {
  constexpr int64_t kFewestTuningSteps = 32;
  constexpr int64_t kMostTuningEpochs = 3;
  const int64_t wanted = std::min(kWantedSteps, config_.integer("steps"));
  const bool may_change_rows = is_left_open("per_device_batch_size") &&
                               !config_.flag("enable_rampup_batch_size") &&
                               !config_.flag("using_pipeline_parallelism");
  const auto may_change_length = [&] {
    return is_left_open("max_target_length") && allows_any_length();
  };
  if (may_change_length() && reads_examples(config_)) lengthen_rows(may_change_rows);
  if (extent_.rows == 0 || estimate() >= config_.integer("steps")) return;
  // With `steps` set, more epochs are there to reach them, and must not just make larger batches.
  const double epochs = config_.is_set("steps") ? 1 : config_.real("num_epoch");
  const auto is_short = [&] { return steps_for(extent_.rows * epochs) < wanted; };
  const auto for_each_row = [&](double in_epoch) {
    return in_epoch * epochs / config_.real("global_batch_size_to_train_on") /
           static_cast<double>(wanted);
  };
  if (may_change_rows && is_short()) {
    const double rows = config_.real("per_device_batch_size") * for_each_row(extent_.rows);
    choose({{"per_device_batch_size", std::max(fewest_rows(config_), std::floor(rows))}});
  }
  if (may_change_length() && is_short() && sample_->is_whole())
    shorten_rows(for_each_row(extent_.tokens));
  if (reads_examples(config_) && is_left_open("num_epoch") && steps_follow_data() &&
      estimate() < kFewestTuningSteps)
    choose({{"num_epoch", std::min(kMostTuningEpochs, ceil_div(kFewestTuningSteps, estimate()))}});
}

void RunFitter::choose_length(int64_t length) {
  choose({{"max_target_length", length}});
  extent_ = sample_->extent(data_options(config_, Split::kTrain));
}

// An example that is cut loses the end of its answer.
void RunFitter::lengthen_rows(bool may_change_rows) {
  constexpr int64_t kLongestFittedRow = 8192;
  const int64_t length = config_.integer("max_target_length");
  const int64_t positions = config_.integer("trainable_position_size");
  const int64_t most = std::min({kLongestFittedRow, config_.integer("max_position_embeddings"),
                                 positions > 0 ? positions : kLongestFittedRow});
  if (most <= length) return;
  Config roomy = config_;
  roomy.derive("max_target_length", most);
  const int64_t longest = sample_->extent(data_options(roomy, Split::kTrain)).longest;
  if (longest <= length) return;
  constexpr int64_t kLongRowMultiple = 512;
  const int64_t longer = std::min(most, round_up(longest, kLongRowMultiple));
  if (may_change_rows) {
    const int64_t rows = std::llround(config_.real("per_device_batch_size")) * length / longer;
    keys_["per_device_batch_size"] =
        dump_json(std::max(fewest_rows(config_), static_cast<double>(rows)));
  }
  choose_length(longer);
}

// Never below the longest document, so nothing is cut that would have fitted.
void RunFitter::shorten_rows(double tokens_in_row) {
  constexpr int64_t kRowMultiple = 32;
  const int64_t length = std::max(
      round_up(extent_.longest, kRowMultiple),
      config_.flag("packing") ? static_cast<int64_t>(tokens_in_row) / kRowMultiple * kRowMultiple
                              : 0);
  if (length < config_.integer("max_target_length")) choose_length(length);
}

void RunFitter::log_choices(const char* manner) const {
  Strings fitted;
  for (const auto& [key, value] : keys_) {
    if (key != "steps_from_data" && key != "learning_rate_schedule_steps")
      fitted.push_back(key + '=' + config_.display(key));
  }
  if (!fitted.empty()) log_detail("fitted to the data{}: {}", manner, join(fitted, " "));
}

FittedKeys RunFitter::finish() {
  // After the first step and the last.
  if (has_eval_data(config_) && is_left_open("eval_interval") &&
      config_.integer("eval_interval") <= 0)
    keys_["eval_interval"] = dump_json(std::max<int64_t>(1, config_.integer("steps")));
  return keys_;
}

}  // namespace weft
