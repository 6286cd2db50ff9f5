#pragma once

#include <filesystem>
#include <string>

#include "weft/backend/devices.h"

namespace weft::xla {

// Its destination is empty on a rank that dumps nothing.
struct Dump : HloDump {
  // Older files are another run's. A file system's clock lags a little.
  std::filesystem::file_time_type start =
      std::filesystem::file_time_type::clock::now() - std::chrono::milliseconds(20);

  // After a program has been compiled: copies its files, and writes its StableHLO beside them.
  void collect(const std::string& program, const std::string& stablehlo) const;
};

}  // namespace weft::xla
