#include "weft/backend/xla/compile_options.h"

#include <protozero/pbf_writer.hpp>
#include <sstream>

#include "weft/base/text.h"

namespace weft::xla {

namespace {

// As in JAX, this one is given like a flag, though it has a field of its own.
constexpr const char* kEffortFlag = "optimization_level";

int effort_level(const std::string& name) {
  static const std::map<std::string, int> kLevels = {{"O0", 9}, {"O1", 19}, {"O2", 29}, {"O3", 39}};
  if (!kLevels.contains(name))
    fail("--{}={} is not a level; use O0, O1, O2 or O3", kEffortFlag, excerpt(name));
  return kLevels.at(name);
}

}  // namespace

CompilerFlags parse_compiler_flags(const std::string& text) {
  CompilerFlags flags;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    if (!word.starts_with("--") || word.size() == 2)
      fail("'{}' is not a flag; write --name=value", excerpt(word));
    const size_t equals = word.find('=');
    flags[word.substr(2, equals - 2)] =
        equals == std::string::npos ? "true" : word.substr(equals + 1);
  }
  return flags;
}

// The numbers are those of the fields in XLA's compile_options.proto and xla_data.proto.
std::string compile_options(const std::vector<Device>& devices, const CompilerFlags& flags,
                            int64_t memory_bytes) {
  using protozero::pbf_writer;
  std::vector<int64_t> ids;
  for (const Device& device : devices) ids.push_back(device.id);
  std::string bytes;
  pbf_writer options(bytes);
  {
    pbf_writer build(options, 3);
    build.add_int64(1, -1);                                   // device_ordinal
    build.add_int64(4, std::ssize(ids));                      // num_replicas
    build.add_int64(5, 1);                                    // num_partitions
    if (memory_bytes > 0) build.add_int64(15, memory_bytes);  // device_memory_size
    if (flags.contains(kEffortFlag)) build.add_enum(24, effort_level(flags.at(kEffortFlag)));
    pbf_writer assignment(build, 9);
    assignment.add_int64(1, std::ssize(ids));  // replica_count
    assignment.add_int64(2, 1);                // computation_count
    pbf_writer(assignment, 3).add_packed_int64(1, ids.begin(), ids.end());
  }
  for (const auto& [name, value] : flags) {
    if (name == kEffortFlag) continue;
    pbf_writer entry(options, 7);  // env_option_overrides
    entry.add_string(1, name);
    pbf_writer setting(entry, 2);
    // XLA reads any other type from its text.
    contains({"true", "false"}, to_lower(value)) ? setting.add_bool(2, to_lower(value) == "true")
                                                 : setting.add_string(1, value);
  }
  return bytes;
}

}  // namespace weft::xla
