#pragma once

#include <limits>
#include <map>
#include <optional>
#include <string>

#include "weft/base/function_ref.h"
#include "weft/data/sample.h"
#include "weft/io/json.h"
#include "weft/job/checkpoints.h"

namespace weft {

// Values for keys that the user left open, as JSON by key.
using FittedKeys = std::map<std::string, std::string>;

// What fitting a new run and a resumed one share: the keys chosen so far, a sample of the data, and
// the batch that suits it.
class RunFitter {
 public:
  static constexpr int64_t kWantedSteps = 100;
  static constexpr int64_t kMostSteps = std::numeric_limits<int32_t>::max() - 1;

  RunFitter(Config config, FunctionRef<Config(const FittedKeys&)> reload)
      : config_(std::move(config)), reload_(reload) {}

 protected:
  bool is_left_open(std::string_view key) const;
  // A compiled program holds its schedule and its shapes.
  bool may_choose() const { return config_.text("compiled_trainstep_file").empty(); }
  bool steps_follow_data() const;
  bool allows_any_length() const;
  int64_t steps_for(double rows) const;
  int64_t estimate() const { return steps_for(extent_.rows * config_.real("num_epoch")); }

  void take_sample(const std::vector<FileSet>& sets);
  void choose(const std::map<std::string, Json>& values);
  void fit_batch();
  void lengthen_rows(bool may_change_rows);
  void log_choices(const char* manner) const;
  // Adds what follows from the steps.
  FittedKeys finish();

  Config config_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<DataSample> sample_;
  DataSample::Extent extent_;

 private:
  void choose_length(int64_t length);
  void shorten_rows(double tokens_in_row);

  FunctionRef<Config(const FittedKeys&)> reload_;
  FittedKeys keys_;
};

// Fits the steps to the data, and for a small data set the batch too. `reload` gives the
// configuration with some keys fitted. Throws if the data would end inside the warm-up.
FittedKeys fit_run_to_data(const Config& config, const JobCheckpoints& found,
                           FunctionRef<Config(const FittedKeys&)> reload);
// The same, for a job that resumes.
FittedKeys fit_resumed_run(const Config& config, const JobCheckpoints& found,
                           FunctionRef<Config(const FittedKeys&)> reload);

}  // namespace weft
