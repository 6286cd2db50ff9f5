#pragma once

#include <string>

// Plugins read their environment once, as they start, so these come before one is loaded.
namespace weft::xla {

// Quietens the plugins. Without a TPU, it keeps libtpu from asking the cloud's metadata server.
void prepare_environment(bool has_tpu);

void add_xla_flags(const std::string& flags);

// Makes a generation's collectives run beside its computation, unless the user tunes libtpu.
void tune_libtpu(const std::string& generation);

}  // namespace weft::xla
