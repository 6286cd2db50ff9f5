#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace weft::xla {

// A compiled program, as compiled_trainstep_file and the cache hold it: a line that names the
// format, a line of JSON, and the plugin's own bytes.
struct ProgramFile {
  std::string plugin;     // Its versions.
  std::string devices;    // Their number and kind.
  std::string source;     // A checksum of the StableHLO.
  std::string signature;  // A checksum of the buffers' names and types.
  int64_t max_documents = 0;
  int64_t peak_bytes = 0;
  std::map<std::string, std::string> config;  // As JSON, by key.
  std::string executable;

  // Throws if the file is not one, is damaged, or is of a later version.
  static ProgramFile read(const std::string& path);
  // Atomic, and safe beside other writers of the same path.
  void write(const std::string& path) const;
};

}  // namespace weft::xla
