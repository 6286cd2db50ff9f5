#pragma once

#include "weft/backend/program_file.h"
#include "weft/backend/xla/pjrt/client.h"

namespace weft::xla {

// What a compiled program depends on in the machines that run it.
std::string describe_hardware(const std::string& platform, const std::vector<Device>& devices);

// One program's place in jax_cache_dir. No fault of the cache stops a run.
class ProgramCache {
 public:
  struct Entry {
    Compiled compiled;
    int64_t peak_bytes;
  };

  // `request` is all that is given to the compiler. An empty `directory` caches nothing.
  ProgramCache(const std::string& directory, const Client& client, const std::string& request);

  // Only if every process has it, since those that compile may wait for one another.
  std::optional<Entry> load(Processes& processes) const;
  void store(FunctionRef<ProgramFile()> file) const;

 private:
  const Client& client_;
  std::string path_;
};

}  // namespace weft::xla
