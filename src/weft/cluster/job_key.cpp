#include "weft/cluster/job_key.h"

#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/base/text.h"

namespace weft {

JobKey JobKey::of(const JobIdentity& job, int processes) {
  constexpr size_t kShortestSecret = 16;
  const std::string secret(trim(environment_variable("WEFT_JOB_SECRET").value_or("")));
  if (!secret.empty() && secret.size() < kShortestSecret) {
    fail(
        "WEFT_JOB_SECRET could be guessed; give it at least {} characters, as from `openssl rand "
        "-hex 16`",
        kShortestSecret);
  }
  Strings parts = {fmt::format("{} processes", processes),
                   secret.empty() ? "no WEFT_JOB_SECRET" : "a WEFT_JOB_SECRET"};
  // The tasks of a Slurm array each have their own SLURM_JOB_ID.
  for (const char* name : {"JOBSET_NAME", "SLURM_ARRAY_JOB_ID", "SLURM_JOB_ID"}) {
    const std::optional<std::string> value = environment_variable(name);
    if (!value || !secret.empty()) continue;
    parts.push_back(fmt::format("{}={}", name, *value));
    break;
  }
  if (job.run_name) parts.push_back("run_name=" + *job.run_name);
  if (job.output_directory) parts.push_back("base_output_directory=" + *job.output_directory);
  std::string bytes = secret + '\n' + join(parts, "\n");
  // Ranks of a named job may differ in other keys, so that they can meet and be told which.
  if (secret.empty() && !job.run_name) {
    parts.emplace_back("no run_name, so that all of its keys count");
    bytes += job.settings;
  }
  return {bytes, join(parts, ", ")};
}

}  // namespace weft
