#pragma once

#include "weft/backend/xla/pjrt/client.h"
#include "weft/config/config.h"

namespace weft::xla {

// These read only what preview_config() gives.

// The devices that `backend`, `hardware` and `pjrt_plugin` ask for; null means the CPU back end.
// Throws, with the remedy, if they are absent. Every process calls it.
std::shared_ptr<Client> open_client(const Config& config,
                                    Processes& processes = Processes::alone());

// The compiler for compile_topology, which needs none of its devices.
std::shared_ptr<Client> open_compiler(const Config& config);

}  // namespace weft::xla
