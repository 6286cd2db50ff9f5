#pragma once

#include <cstdint>
#include <string>

// Plugins read their environment once, as they start, so these come before one is loaded.
namespace weft::xla {

// Quietens the plugins. Without a TPU, it keeps libtpu from asking the cloud's metadata server.
void prepare_environment(bool has_tpu);

void add_xla_flags(const std::string& flags);

// Unless the user tunes libtpu, gives it the flags that MaxText was measured with on a generation.
// An empty LIBTPU_INIT_ARGS stays empty.
void tune_libtpu(const std::string& generation, bool has_experts);

// Lets a GPU's plugin pin this much of the host's memory as it needs it, unless the user says.
void allow_pinned_memory(int64_t bytes);

// Loads the CUDA libraries that pip put beside a plugin, as JAX does, so that it finds them. The
// one that Weft installed has none there, so it gets those of a Python environment that also has
// CUDA's compiler, unless XLA_FLAGS names a toolkit.
void load_cuda_libraries(const std::string& plugin);

}  // namespace weft::xla
