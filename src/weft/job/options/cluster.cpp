#include "weft/job/options/cluster.h"

#include "weft/config/key_table.h"
#include "weft/job/agreement.h"

namespace weft {

MeetingOptions meeting_options(const Config& config) {
  const auto is_given = [&](const std::string& key) {
    return config.is_set(key) && !config.origin(key).is_derived;
  };
  JobIdentity job;
  if (is_given("run_name")) job.run_name = config.text("run_name");
  if (is_given("base_output_directory"))
    job.output_directory = config.text("base_output_directory");
  for (const Key& key : all_keys()) {
    if (is_given(key.name) && !key.is_secret() && !may_differ_by_rank(key.name))
      job.settings += '\n' + key.name + '=' + config.display(key.name);
  }
  return {job, config.real("jax_distributed_initialization_timeout")};
}

}  // namespace weft
