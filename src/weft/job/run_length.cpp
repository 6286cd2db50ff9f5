// Fitting a new run.
#include <algorithm>

#include "weft/base/error.h"
#include "weft/config/fine_tuning.h"
#include "weft/data/source.h"
#include "weft/job/options/data.h"
#include "weft/job/options/optimizer.h"
#include "weft/job/options/run_state.h"
#include "weft/job/run_fitter.h"

namespace weft {
namespace {

class NewRunFitter : RunFitter {
 public:
  using RunFitter::RunFitter;

  FittedKeys fit() {
    const std::vector<FileSet> sets = find_data(data_files(config_, Split::kTrain));
    if (is_endless_data(config_, sets.size()) || (!steps_follow_data() && is_plainly_enough(sets)))
      return finish();
    take_sample(sets);
    if (may_choose()) fit_batch();
    if (extent_.rows == 0) return finish();  // Training then says what is wrong with the data.

    const std::optional<int64_t> counted = count_rows_exactly();
    const int64_t steps = counted ? steps_for(static_cast<double>(*counted)) : estimate();
    if (steps == 0) return finish();
    if (steps_follow_data()) choose({{"steps", steps}, {"steps_from_data", true}});
    log_choices(counted ? "" : ", by a sample of it");
    if (!config_.flag("generate_padding_batch_train"))
      require_warmup_ends(end_of_data_options(config_), steps);
    return finish();
  }

 private:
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
};

}  // namespace

FittedKeys fit_run_to_data(const Config& config, const JobCheckpoints& found,
                           FunctionRef<Config(const FittedKeys&)> reload) {
  if (config.text("dataset_type") == "synthetic") return {};
  return found.resumed ? fit_resumed_run(config, found, reload)
                       : NewRunFitter(config, reload).fit();
}

}  // namespace weft
