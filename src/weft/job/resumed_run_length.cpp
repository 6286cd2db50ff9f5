// Fitting a run that goes on from a checkpoint.
#include <algorithm>
#include <cmath>
#include <set>

#include "weft/base/error.h"
#include "weft/checkpoint/start.h"
#include "weft/config/data_keys.h"
#include "weft/config/fine_tuning.h"
#include "weft/io/paths.h"
#include "weft/job/options/data.h"
#include "weft/job/run_fitter.h"

namespace weft {
namespace {

double saved_number(const Manifest& saved, const std::string& key) {
  return parse_json(saved.config.at(key)).get<double>();
}

class ResumedRunFitter : RunFitter {
 public:
  using RunFitter::RunFitter;

  FittedKeys fit(const Manifest& resumed, bool has_saved) {
    if (takes_new_data(resumed, has_saved)) {
      fit_to_new_data(resumed);
    } else {
      stretch(resumed);
    }
    return finish();
  }

 private:
  void choose_steps(int64_t steps) {
    choose({{"steps", steps}, {"learning_rate_schedule_steps", steps}, {"steps_from_data", true}});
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
           steps_follow_data() && (config_.flag("steps_from_data") || is_left_open("steps")) &&
           (std::ranges::any_of(kDataKeys, differs) || is_left_open("steps"));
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
      const DataOptions data = data_options(then, Split::kTrain);
      return staying / weights * epochs * DataSample(data, old_sets, tokenizer_).extent(data).rows;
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
    if (is_left_open("steps")) fit_batch();
    const double rows = extent_.rows * config_.real("num_epoch") - rows_read_of(saved, sets);
    const double left = std::ceil(rows / config_.real("global_batch_size_to_train_on"));
    choose_steps(saved.step + 1 + std::llround(std::clamp<double>(left, 1, kMostSteps / 2.0)));
    log_choices(", by a sample of it");
  }
};

}  // namespace

FittedKeys fit_resumed_run(const Config& config, const JobCheckpoints& found,
                           FunctionRef<Config(const FittedKeys&)> reload) {
  return ResumedRunFitter(config, reload).fit(found.resumed.value(), found.own.has_value());
}

}  // namespace weft
