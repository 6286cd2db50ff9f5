#pragma once

#include "weft/checkpoint/reader.h"
#include "weft/config/key_table.h"
#include "weft/config/load.h"
#include "weft/config/support.h"
#include "weft/tokenizer/tokenizer.h"

// How a checkpoint's record of its run bears on the configuration of a later job.
namespace weft {

// The supported keys' values, as a manifest holds them.
std::map<std::string, std::string> config_to_save(const Config& config);

// The newest checkpoint of the configured run, if it has one and checkpointing is on.
std::optional<Checkpoint> own_checkpoint(const Config& config);
// The same, if the job resumes it. A job that only compiles does not ask a bucket.
std::optional<Checkpoint> own_checkpoint_for(const Config& config, Job job);

// What a resumed run goes on from, if it is Weft's: its own newest checkpoint, or else a local one,
// or else load_full_state_path.
std::optional<Manifest> resumed_manifest(const Config& config, Job job);

// Visits each supported key that differs from what config_to_save() gave, with a sentence on it.
void for_each_change(const std::map<std::string, std::string>& saved, const Config& config,
                     FunctionRef<void(const Key&, const std::string&)> visit);

// As load_config(), and hf_access_token takes effect.
Config load_config_and_token(const ConfigSources& sources);

// The same, but a checkpoint that the job loads supplies the model keys and the tokenizer that the
// user left unset, and a job that decodes or evaluates loads the newest of the run that it names.
// Refuses what `job` cannot run, and a preset or a tokenizer that is not the checkpoint's.
Config load_job_config(const ConfigSources& sources, Job job);

// add_bos; but for a Hugging Face model, unless that is set, what its tokenizer does.
bool starts_prompt_with_bos(const Checkpoint& checkpoint, const Config& config,
                            const Tokenizer& tokenizer);

}  // namespace weft
