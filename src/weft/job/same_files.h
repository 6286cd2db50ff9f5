#pragma once

#include <functional>
#include <map>

#include "weft/cluster/processes.h"
#include "weft/config/config.h"
#include "weft/data/record.h"

// Two keys hold a run to its files, though the Hub gets a push or Weft's choice of files changes:
// hf_commits and hf_file_choice. Checkpoints save them as they do any key.
namespace weft {

// Gives a function that sets those of the two keys that the user did not. `saved` is the
// configuration of the checkpoint that the run goes on from, as JSON by key, or null. Only a plain
// resume keeps the commits. Every process calls this, and the first decides.
std::function<void(Config&)> same_files_as(const std::map<std::string, std::string>* saved,
                                           const Config& config, bool is_plain_resume,
                                           Processes& processes);

// Every process reads the commits in hf_commits, and for any other repository that these splits
// need, the one that the first process finds. The key then holds those too.
void pin_hub_data(Config& config, const std::vector<Split>& splits, Processes& processes);

}  // namespace weft
