#pragma once

#include <memory>
#include <optional>
#include <string>

#include "weft/backend/backend.h"
#include "weft/cluster/processes.h"
#include "weft/config/load.h"

// Each command takes `[file.yml] key=value ...` and returns the exit status.
namespace weft {

struct ConfigFlags {
  bool json = false;
  bool keys = false;
  std::string explain;
};

int train_command(const ConfigSources& sources);
int decode_command(const ConfigSources& sources);
int config_command(const ConfigSources& sources, const ConfigFlags& flags);
int tokenizer_train_command(const ConfigSources& sources, bool overwrite);
int tokenizer_encode_command(const ConfigSources& sources);
int tokenizer_decode_command(const ConfigSources& sources);

// Logs the configuration, and opens the back end that it asks for.
std::unique_ptr<Backend> start_job(const Config& config, Processes& processes = Processes::alone());

}  // namespace weft
