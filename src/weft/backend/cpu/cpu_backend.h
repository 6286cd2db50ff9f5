#pragma once

#include <memory>

#include "weft/backend/backend.h"

namespace weft {

struct CpuOptions {
  // Runs each composite's plain definition in place of its kernel.
  bool plain = false;
  // In bytes. 0 means what the machine has free.
  int64_t memory_limit = 0;
};

// The back end's executables share one workspace, so they run one at a time.
std::unique_ptr<Backend> make_cpu_backend(CpuOptions options = {});

}  // namespace weft
