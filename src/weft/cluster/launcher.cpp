#include "weft/cluster/launcher.h"

#include <cstdlib>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/io/module.h"

namespace weft {

int launched_processes() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* value = std::getenv(name))
      return static_cast<int>(parse_integer(value).value_or(1));
  }
  return 1;
}

std::unique_ptr<Network> connect_launched_processes() {
  // Open MPI's own plugins look up its symbols globally.
  auto* connect =
      reinterpret_cast<Connect*>(module_entry("mpi", "several processes need Open MPI", true));
  std::unique_ptr<Network> network(connect());
  if (!network) fail("MPI did not start, or does not allow threads");
  if (network->size() != launched_processes()) {
    fail(
        "the launcher started {} processes but MPI joined {}; use Open MPI's mpirun, or srun "
        "--mpi=pmix",
        launched_processes(), network->size());
  }
  return network;
}

}  // namespace weft
