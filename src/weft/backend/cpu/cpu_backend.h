#pragma once

#include <memory>

#include "weft/backend/backend.h"
#include "weft/cluster/processes.h"

namespace weft {

struct CpuOptions {
  // Runs each composite's plain definition in place of its kernel.
  bool plain = false;
  // In bytes, for each device. 0 means its share of what the machine has free.
  int64_t memory_limit = 0;
  // In each process. They divide its cores.
  int devices = 1;
  Processes* processes = &Processes::alone();
};

// Every process calls it. The back end's executables share one workspace, so they run one at a
// time.
std::unique_ptr<Backend> make_cpu_backend(CpuOptions options = {});

}  // namespace weft
