#pragma once

#include "weft/backend/devices.h"

namespace weft {

std::unique_ptr<Backend> make_xla_backend(std::shared_ptr<xla::Client> client,
                                          BackendOptions options, Processes& processes);

}  // namespace weft
