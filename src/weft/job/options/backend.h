#pragma once

#include "weft/backend/devices.h"
#include "weft/config/config.h"
#include "weft/config/support.h"

namespace weft {

// It reads only what preview_config() gives.
DeviceRequest device_request(const Config& config);
// The same for `weft compile`, which always takes XLA. Throws if the keys rule that out.
DeviceRequest compiler_request(Config config);
// compile_topology's.
DescribedDevices described_devices(const Config& config);

// Without the precompiled step. Throws if the keys ask for what these devices cannot do.
BackendOptions backend_options(const Config& config, const Devices& devices);

// For every program of a training run. Decoding takes the defaults.
CompileOptions training_compile_options(const Config& config);

// Those of compile_xla_flags. Throws if they are not well formed.
CompilerFlags given_compiler_flags(const Config& config);

// Whether matmul_precision keeps a device from rounding float32 operands.
bool multiplies_exactly(const Config& config);

// The sizes of the mesh's axes within a slice, in the order of mesh_axes.
std::vector<int64_t> slice_mesh_of(const Config& config);

// Throws if the keys ask for anything that only XLA does.
void require_cpu_keys(const Config& config);

}  // namespace weft
