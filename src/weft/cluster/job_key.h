#pragma once

#include <optional>
#include <string>

namespace weft {

// What tells a job from others before its ranks have met.
struct JobIdentity {
  std::optional<std::string> run_name;
  std::optional<std::string> output_directory;
  std::string settings;  // All that the user chose, as text. It counts only without a name.
};

// What every rank of a job knows, and no rank of another job does.
struct JobKey {
  // From WEFT_JOB_SECRET or else the launcher's name for the job, and from its identity.
  static JobKey of(const JobIdentity& job, int processes);

  std::string bytes;
  std::string description;  // What it was made of, for a rank that is refused. It has no secret.
};

}  // namespace weft
