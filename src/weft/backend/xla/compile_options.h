#pragma once

#include "weft/backend/devices.h"
#include "weft/backend/xla/pjrt/client.h"

namespace weft::xla {

// The flags of `options`, and those that Weft prefers on these devices.
CompilerFlags compiler_flags(const BackendOptions& options, int64_t devices, const Client& client);

// A CompileOptionsProto that runs replica i on devices[i]. If `memory_bytes` is positive, the
// compiler plans for that much on each.
std::string compile_options(const std::vector<Device>& devices, const CompilerFlags& flags,
                            int64_t memory_bytes = 0);

}  // namespace weft::xla
