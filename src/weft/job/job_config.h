#pragma once

#include "weft/checkpoint/opened.h"
#include "weft/config/load.h"
#include "weft/config/support.h"

// A job's configuration, with what its checkpoints add.
namespace weft {

// As load_config(), and hf_access_token takes effect.
Config load_config_and_token(const ConfigSources& sources);

// The same, but a checkpoint that the job loads supplies the model keys and the tokenizer that the
// user left unset, and a job that decodes or evaluates loads a checkpoint of the run that it names.
// Refuses what `job` cannot run, and a preset or a tokenizer that is not the checkpoint's.
Config load_job_config(ConfigSources sources, Job job, const OpenCheckpoints& opened = {});
// The same, and `sources` gain the checkpoints' keys.
Config load_job_layers(ConfigSources& sources, Job job, const OpenCheckpoints& opened);

}  // namespace weft
