#pragma once

#include "weft/backend/xla/traits.h"
#include "weft/backend/xla/xla_backend.h"
#include "weft/config/config.h"
#include "weft/config/support.h"

namespace weft {

// The bound on a row's documents that cuDNN gets when max_segments_per_seq leaves it open.
inline constexpr int64_t kChosenMaxDocuments = 32;

// Those of compile_xla_flags. Throws if they are not well formed.
xla::CompilerFlags given_compiler_flags(const Config& config);

xla::DeviceTraits traits_of(const xla::Client& client);

// Whether matmul_precision keeps a device from rounding float32 operands.
bool multiplies_exactly(const Config& config);

// The sizes of the mesh's axes within a slice, in the order of mesh_axes.
std::vector<int64_t> slice_mesh_of(const Config& config);

XlaOptions xla_options(const Config& config, const xla::Client& client,
                       Processes& processes = Processes::alone());

// Throws if the keys ask for stored types that the CPU back end lacks.
void require_cpu_types(const Config& config);
// Throws if they ask for anything that only XLA does.
void require_cpu_keys(const Config& config, Job job);

// The CPU back end, as the keys ask, once they have passed that check.
std::unique_ptr<Backend> configured_cpu_backend(const Config& config,
                                                Processes& processes = Processes::alone(),
                                                Job job = Job::kTrain);

}  // namespace weft
