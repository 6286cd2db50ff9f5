#include "weft/backend/xla/dump.h"

#include "weft/base/log.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"

namespace weft::xla {

void Dump::collect(const std::string& program, const std::string& stablehlo) const {
  namespace fs = std::filesystem;
  const std::string module = "jit_" + program;
  if (destination.empty() || program.empty() || module.find(module_name) == std::string::npos)
    return;
  make_directories(destination);
  write_file(join_path(destination, module + ".stablehlo.mlir"), stablehlo);
  const bool is_in_place = canonical_path(local_directory) == canonical_path(destination);
  for (const std::string& name : is_in_place ? Strings() : list_directory(local_directory)) {
    const std::string path = join_path(local_directory, name);
    std::error_code error;
    if (name.find(module) == std::string::npos || !is_file(path) ||
        fs::last_write_time(path, error) < start)
      continue;
    copy_file(path, join_path(destination, name));
    if (deletes_local) fs::remove(path, error);
  }
  log_info("wrote the HLO of {} to {}", program, destination);
}

}  // namespace weft::xla
