#include "weft/checkpoint/identity.h"
#include "weft/cli/commands.h"
#include "weft/train/trainer.h"

namespace weft {

int train_command(const ConfigSources& sources) {
  constexpr int kSignalStatus = 128;
  const Config config = load_job_config(sources, Job::kTrain);
  const int signal = train(config, *start_job(config));
  return signal == 0 ? 0 : kSignalStatus + signal;
}

}  // namespace weft
