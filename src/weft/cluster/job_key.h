#pragma once

#include <string>

#include "weft/config/config.h"

namespace weft {

// What every rank of a job knows, and no rank of another job does.
struct JobKey {
  // From WEFT_JOB_SECRET or else the launcher's name for the job, and from the run's name or else
  // all of its keys. `config` need only be a preview.
  static JobKey of(const Config& config, int processes);

  std::string bytes;
  std::string description;  // What it was made of, for a rank that is refused. It has no secret.
};

}  // namespace weft
