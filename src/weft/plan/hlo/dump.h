#pragma once

#include <optional>

#include "weft/plan/hardware.h"
#include "weft/plan/hlo/library_calls.h"

namespace weft::plan::hlo {

// What the user says of the machine, beside a dump.
struct MachineKeys {
  std::string topology;
  std::optional<int64_t> slices;
  std::string hardware_file;
  Hardware (*find)(const std::string& topology, const std::string& file) = find_hardware;
};

// What a dump says of the machine that it was compiled for.
struct Origin {
  std::string platform;      // Empty if nothing shows it.
  std::string gpu;           // Its full name, if the dump has that.
  std::string architecture;  // Such as sm_9.0a, from the file's name.
  int64_t devices = 1;
  bool has_slices = false;
  bool has_matmul_library = false;  // On a CPU.
};

Origin origin_of(const Module& module, const std::string& path);

struct Machine {
  Hardware hardware;
  std::string topology;
  int64_t slices = 1;
};

// Throws if the two disagree, or leave the machine open.
Machine find_machine(const Origin& origin, const MachineKeys& keys, Assumptions& assumptions);

struct PlacedRun {
  Run run;
  Hardware hardware;
};

// Whether `path` is a folder or a file that read_dump() should have, rather than a configuration.
bool is_dump(const std::string& path);

// A folder that XLA or `weft compile` dumped into, or one of its files.
PlacedRun read_dump(const std::string& path, const MachineKeys& keys);

// One module's text. `path` is where the files about it would lie beside. `known` is what Weft's
// workload file says of the same step, if there is one.
PlacedRun read_module(std::string_view text, const std::string& path, MachineKeys keys,
                      std::optional<Run> known = std::nullopt);

}  // namespace weft::plan::hlo
