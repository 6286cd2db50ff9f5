#include "weft/job/run_length.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "weft/base/arithmetic.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/checkpoint/start.h"
#include "weft/config/data_keys.h"
#include "weft/config/fine_tuning.h"
#include "weft/config/images.h"
#include "weft/config/rampup.h"
#include "weft/data/encoding.h"
#include "weft/data/sample.h"
#include "weft/data/source.h"
#include "weft/io/json.h"
#include "weft/job/options/data.h"
#include "weft/job/options/optimizer.h"
#include "weft/job/options/run_state.h"
#include "weft/optim/schedule.h"

namespace weft {
namespace {

constexpr int64_t kWantedSteps = 100;
constexpr int64_t kFewestTuningSteps = 32;
constexpr int64_t kMostTuningEpochs = 3;
constexpr int64_t kLongestFittedRow = 8192;
constexpr int64_t kRowMultiple = 32;
constexpr int64_t kMostSteps = std::numeric_limits<int32_t>::max() - 1;

bool is_left_open(const Config& config, std::string_view key) {
  return !config.is_set(key) && config.origin(key).layer == Layer::kDefault;
}

double saved_number(const Manifest& saved, const std::string& key) {
  return parse_json(saved.config.at(key)).get<double>();
}

int64_t steps_for(const Config& config, double rows) {
  const std::vector<BatchStage> stages = batch_stages(config);
  for (size_t i = 0;; ++i) {
    const double batch =
        static_cast<double>(stages[i].rows) * config.real("gradient_accumulation_steps");
    const double steps = static_cast<double>(stages[i].first_step) + std::ceil(rows / batch - 1e-9);
    if (i + 1 == stages.size() || steps <= static_cast<double>(stages[i + 1].first_step))
      return std::llround(std::min<double>(steps, kMostSteps));
    rows -= batch * static_cast<double>(stages[i + 1].first_step - stages[i].first_step);
  }
}

class RunFitter {
 public:
  RunFitter(Config config, FunctionRef<Config(const FittedKeys&)> reload)
      : config_(std::move(config)), reload_(reload) {}

  FittedKeys fit(const JobCheckpoints& found) {
    if (const std::optional<Manifest>& resumed = found.resumed) {
      if (takes_new_data(*resumed, found.own.has_value())) {
        fit_to_new_data(*resumed);
      } else {
        stretch(*resumed);
      }
    } else {
      fit_new_run();
    }
    // After the first step and the last.
    if (has_eval_data(config_) && is_left_open(config_, "eval_interval") &&
        config_.integer("eval_interval") <= 0)
      keys_["eval_interval"] = dump_json(std::max<int64_t>(1, config_.integer("steps")));
    return keys_;
  }

 private:
  void choose(const std::map<std::string, Json>& values) {
    for (const auto& [key, value] : values) keys_[key] = dump_json(value);
    config_ = reload_(keys_);
  }

  void choose_steps(int64_t steps) {
    choose({{"steps", steps}, {"learning_rate_schedule_steps", steps}, {"steps_from_data", true}});
  }

  void log_choices(const char* manner) const {
    Strings fitted;
    for (const auto& [key, value] : keys_) {
      if (key != "steps_from_data" && key != "learning_rate_schedule_steps")
        fitted.push_back(key + '=' + config_.display(key));
    }
    if (!fitted.empty()) log_info("fitted to the data{}: {}", manner, join(fitted, " "));
  }

  // Steps that came from the data follow a new number of epochs or size of batch.
  void stretch(const Manifest& resumed) {
    const std::string batch = "global_batch_size_to_train_on";
    if (!config_.flag("steps_from_data") || config_.is_set("steps") ||
        !resumed.config.contains(batch))
      return;
    const auto growth = [&](const std::string& key) {
      return config_.real(key) / saved_number(resumed, key);
    };
    const auto done = static_cast<double>(resumed.step + 1);
    const double left = (saved_number(resumed, "steps") * growth("num_epoch") - done) /
                        growth(batch) / (config_.flag("packing") ? growth("max_target_length") : 1);
    const int64_t steps = std::llround(std::clamp<double>(done + left, 1, kMostSteps));
    if (steps != config_.integer("steps")) choose_steps(steps);
  }

  // The keys of now, with the data that a run was saved with.
  Config with_data_of(const Manifest& saved) const {
    Config then = config_;
    Strings names = {"dataset_type", "train_split", "hf_name", "hf_data_dir"};
    for (const DataKey& key : kDataKeys) names.emplace_back(key.name);
    for (const std::string& name : names) {
      if (saved.config.contains(name) && parse_json(saved.config.at(name)) != then.value(name))
        then.set(name, parse_json(saved.config.at(name)), {Layer::kArgument});
    }
    return then;
  }

  bool takes_new_data(const Manifest& resumed, bool has_saved) const {
    const Config then = with_data_of(resumed);
    const auto differs = [&](const DataKey& key) {
      return key.is_for_training && then.value(key.name) != config_.value(key.name);
    };
    const std::string& path = config_.text("load_full_state_path");
    return !path.empty() && (!has_saved || names_own_run(config_.text("checkpoint_dir"), path)) &&
           steps_follow_data() &&
           (config_.flag("steps_from_data") || is_left_open(config_, "steps")) &&
           (std::ranges::any_of(kDataKeys, differs) || is_left_open(config_, "steps"));
  }

  // The rows that a saved run took from those of its files that stay.
  double rows_read_of(const Manifest& saved, const std::vector<FileSet>& sets) const {
    std::set<std::string> paths;
    for (const FileSet& set : sets) {
      for (const DataFile& file : set.files) paths.insert(canonical_path(file.path));
    }
    try {
      const Config then = with_data_of(saved);
      const std::vector<FileSet> old_sets = find_data(data_files(then, Split::kTrain));
      double weights = 0;
      double staying = 0;
      for (const FileSet& set : old_sets) {
        weights += set.weight;
        for (const DataFile& file : set.files) {
          if (paths.contains(canonical_path(file.path)))
            staying += set.weight * static_cast<double>(file.size) /
                       static_cast<double>(std::max<int64_t>(1, set.bytes()));
        }
      }
      if (staying == 0) return 0;
      const double epochs = saved_number(saved, "num_epoch") * static_cast<double>(saved.step + 1) /
                            saved_number(saved, "steps");
      return staying / weights * epochs *
             DataSample(data_options(then, Split::kTrain), old_sets, tokenizer_)
                 .extent(data_options(then, Split::kTrain))
                 .rows;
    } catch (const Error&) {
      return 0;  // Its files are gone.
    }
  }

  // The schedule then ends with what is left to read.
  void fit_to_new_data(const Manifest& saved) {
    const std::vector<FileSet> sets = find_data(data_files(config_, Split::kTrain));
    take_sample(sets);
    if (!config_.is_set("max_target_length") && allows_any_length() && reads_examples(config_))
      lengthen_rows(false);
    if (is_left_open(config_, "steps")) fit_batch();
    const double rows = extent_.rows * config_.real("num_epoch") - rows_read_of(saved, sets);
    const double left = std::ceil(rows / config_.real("global_batch_size_to_train_on"));
    choose_steps(saved.step + 1 + std::llround(std::clamp<double>(left, 1, kMostSteps / 2.0)));
    log_choices(", by a sample of it");
  }

  void take_sample(const std::vector<FileSet>& sets) {
    tokenizer_ = tokenizer_for_data(config_);
    sample_.emplace(data_options(config_, Split::kTrain), sets, tokenizer_);
    extent_ = sample_->extent(data_options(config_, Split::kTrain));
  }

  // A compiled program holds its schedule and its shapes.
  bool may_choose() const { return config_.text("compiled_trainstep_file").empty(); }

  bool steps_follow_data() const {
    if (config_.is_set("steps")) return false;
    if (config_.is_set("steps_from_data")) return config_.flag("steps_from_data");
    return may_choose() && !config_.is_set("learning_rate_schedule_steps") &&
           config_.text("dataset_type") != "c4_mlperf";
  }

  void fit_new_run() {
    const std::vector<FileSet> sets = find_data(data_files(config_, Split::kTrain));
    if (is_endless_data(config_, sets.size()) || (!steps_follow_data() && is_plainly_enough(sets)))
      return;
    take_sample(sets);
    if (may_choose()) fit_batch();
    if (extent_.rows == 0) return;  // Training then says what is wrong with the data.

    const std::optional<int64_t> counted = count_rows_exactly();
    const int64_t steps = counted ? steps_for(config_, static_cast<double>(*counted)) : estimate();
    if (steps == 0) return;
    if (steps_follow_data()) choose({{"steps", steps}, {"steps_from_data", true}});
    log_choices(counted ? "" : ", by a sample of it");
    if (!config_.flag("generate_padding_batch_train"))
      require_warmup_ends(end_of_data_options(config_), steps);
  }

  // No text takes this many bytes for a token, so a large corpus need not be opened.
  bool is_plainly_enough(const std::vector<FileSet>& sets) const {
    constexpr double kMostBytesForToken = 64;
    double bytes = 0;
    for (const FileSet& set : sets) bytes += static_cast<double>(set.bytes());
    const int64_t steps = std::min(config_.integer("steps"),
                                   std::max(kWantedSteps, schedule_options(config_).warmup_steps));
    return !reads_examples(config_) &&
           bytes * config_.real("num_epoch") > kMostBytesForToken * static_cast<double>(steps) *
                                                   config_.real("max_target_length") *
                                                   config_.real("global_batch_size_to_train_on");
  }

  int64_t estimate() const { return steps_for(config_, extent_.rows * config_.real("num_epoch")); }

  void fit_batch() {
    const int64_t wanted = std::min(kWantedSteps, config_.integer("steps"));
    const bool may_change_rows = is_left_open(config_, "per_device_batch_size") &&
                                 !config_.flag("enable_rampup_batch_size") &&
                                 !config_.flag("using_pipeline_parallelism");
    if (may_change_length() && reads_examples(config_)) lengthen_rows(may_change_rows);
    if (extent_.rows == 0 || estimate() >= config_.integer("steps")) return;
    // With `steps` set, more epochs are there to reach them, and must not just make larger batches.
    const double epochs = config_.is_set("steps") ? 1 : config_.real("num_epoch");
    const auto is_short = [&] { return steps_for(config_, extent_.rows * epochs) < wanted; };
    const auto for_each_row = [&](double in_epoch) {
      return in_epoch * epochs / config_.real("global_batch_size_to_train_on") /
             static_cast<double>(wanted);
    };
    if (may_change_rows && is_short()) {
      const double rows = config_.real("per_device_batch_size") * for_each_row(extent_.rows);
      choose({{"per_device_batch_size", std::max(1.0, std::floor(rows))}});
    }
    if (may_change_length() && is_short() && sample_->is_whole())
      shorten_rows(for_each_row(extent_.tokens));
    if (reads_examples(config_) && is_left_open(config_, "num_epoch") && steps_follow_data() &&
        estimate() < kFewestTuningSteps)
      choose(
          {{"num_epoch", std::min(kMostTuningEpochs, ceil_div(kFewestTuningSteps, estimate()))}});
  }

  bool may_change_length() const {
    return is_left_open(config_, "max_target_length") && allows_any_length();
  }

  // Other keys, and a mesh that splits rows, may count on the length.
  bool allows_any_length() const {
    return !reads_images(config_) && !config_.is_set("max_prefill_predict_length") &&
           config_.is_null("dpo.max_prompt_length") && !config_.flag("moba") &&
           config_.text("dataset_type") != "c4_mlperf" &&
           std::ranges::none_of(Strings{"context", "sequence", "tensor_sequence"},
                                [&](const std::string& axis) {
                                  return config_.integer("ici_" + axis + "_parallelism") != 1 ||
                                         config_.integer("dcn_" + axis + "_parallelism") != 1;
                                });
  }

  void choose_length(int64_t length) {
    choose({{"max_target_length", length}});
    extent_ = sample_->extent(data_options(config_, Split::kTrain));
  }

  // An example that is cut loses the end of its answer.
  void lengthen_rows(bool may_change_rows) {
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
      keys_["per_device_batch_size"] = dump_json(std::max<int64_t>(1, rows));
    }
    choose_length(longer);
  }

  // Never below the longest document, so nothing is cut that would have fitted.
  void shorten_rows(double tokens_in_row) {
    const int64_t length = std::max(
        round_up(extent_.longest, kRowMultiple),
        config_.flag("packing") ? static_cast<int64_t>(tokens_in_row) / kRowMultiple * kRowMultiple
                                : 0);
    if (length < config_.integer("max_target_length")) choose_length(length);
  }

  // Packing depends on the order, so only the run's own source can tell.
  std::optional<int64_t> count_rows_exactly() const {
    constexpr double kMostCountedTokens = 2 << 20;
    if (!sample_->is_whole() || sample_->is_mixture() || config_.integer("max_bad_records") > 0 ||
        extent_.tokens * config_.real("num_epoch") > kMostCountedTokens)
      return std::nullopt;
    try {
      const std::unique_ptr<BatchSource> source =
          make_source(data_options(config_, Split::kTrain), tokenizer_);
      int64_t rows = 0;
      while (source->next(1)) ++rows;
      return rows;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  Config config_;
  FunctionRef<Config(const FittedKeys&)> reload_;
  FittedKeys keys_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<DataSample> sample_;
  DataSample::Extent extent_;
};

}  // namespace

FittedKeys fit_run_to_data(const Config& config, const JobCheckpoints& found,
                           FunctionRef<Config(const FittedKeys&)> reload) {
  if (config.text("dataset_type") == "synthetic") return {};
  return RunFitter(config, reload).fit(found);
}

}  // namespace weft
