#pragma once

#include <optional>

#include "weft/checkpoint/local.h"
#include "weft/checkpoint/opened.h"
#include "weft/config/config.h"
#include "weft/config/support.h"

// Which checkpoints a job's keys mean.
namespace weft {

struct JobCheckpoints {
  // The two below, and whatever else the job has opened: its weights, their base and its adapter.
  OpenCheckpoints opened;
  // The run's newest, if the job resumes the run. A job that only compiles does not ask a bucket.
  std::optional<Checkpoint> own;
  // What a resumed run goes on from, if it is Weft's: that one, or else a local one, or else
  // load_full_state_path.
  std::optional<Manifest> resumed;
  bool is_local = false;  // Whether it is the local one.
};

// Only what `opened` has not seen is looked for.
JobCheckpoints find_checkpoints(const Config& config, Job job, const OpenCheckpoints& opened = {});

// The checkpoint that gives the job its model. A run that has saved no longer needs its start.
std::optional<Checkpoint> model_source(Config& config, Job job, const JobCheckpoints& found);

// The best or newest checkpoint of the run that a job names, unless its keys name other weights.
// What a file says that the run began from is no such choice.
std::optional<Checkpoint> named_run(const Config& config, const OpenCheckpoints& opened);

// Nothing if the run keeps no local checkpoints.
std::optional<LocalCheckpoints> local_checkpoints(const Config& config);

}  // namespace weft
