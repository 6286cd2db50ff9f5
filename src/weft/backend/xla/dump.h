#pragma once

#include <filesystem>
#include <string>

namespace weft::xla {

// What dump_hlo asks for. XLA writes its files to a local folder, by flags in the environment.
struct Dump {
  std::string local_directory;
  std::string destination;  // Empty on a rank that dumps nothing.
  std::string module_name;  // Only files with this in their names are kept.
  bool deletes_local;
  // Older files are another run's. A file system's clock lags a little.
  std::filesystem::file_time_type start =
      std::filesystem::file_time_type::clock::now() - std::chrono::milliseconds(20);

  // After a program has been compiled: copies its files, and writes its StableHLO beside them.
  void collect(const std::string& program, const std::string& stablehlo) const;
};

}  // namespace weft::xla
