#pragma once

#include "weft/backend/xla/xla_backend.h"
#include "weft/config/config.h"
#include "weft/config/support.h"

namespace weft {

// The bound on a row's documents that cuDNN gets when max_segments_per_seq leaves it open.
inline constexpr int64_t kChosenMaxDocuments = 32;

// Whether the job's attention would be cuDNN's on packed rows, which needs such a bound.
bool needs_document_bound(const Config& config, const xla::Client& client);

XlaOptions xla_options(const Config& config, const xla::Client& client, Job job,
                       Processes& processes = Processes::alone());

// The CPU back end, as the keys ask. Throws if they ask for what only XLA does.
std::unique_ptr<Backend> configured_cpu_backend(const Config& config,
                                                Processes& processes = Processes::alone());

}  // namespace weft
