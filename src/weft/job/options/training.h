#pragma once

#include "weft/config/config.h"
#include "weft/data/options.h"
#include "weft/train/trainer.h"

namespace weft {

// A run, beside its steps' programs.
struct TrainOptions {
  DataOptions data;
  std::optional<DataOptions> evaluation_data;
  LoopOptions loop;
  RunStateOptions saving;
  ProfilerOptions profiler;
};

ProfilerOptions profiler_options(const Config& config);
TrainOptions train_options(const Config& config);

// Only the first process `writes`. Its places are the run's own; or for a trial that saves nothing,
// under the name of a run that has saved, new ones.
ReporterOptions reporter_options(const Config& config, const std::string& metrics_file_run,
                                 bool writes);

}  // namespace weft
