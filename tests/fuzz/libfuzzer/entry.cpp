// libFuzzer's way in. WEFT_FUZZ_TARGET names the target, and WEFT_FUZZ_SEEDS a folder for its
// seeds.
#include <cstdlib>
#include <cstring>

#include "fuzz/targets.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/io/file.h"

namespace weft::testing {
namespace {

FuzzTarget chosen_target() {
  const char* name = std::getenv("WEFT_FUZZ_TARGET");
  for (const FuzzTarget& target : fuzz_targets()) {
    if (name == nullptr) log_result("{}", target.name);
    if (name == nullptr || std::string_view(name) != target.name) continue;
    if (const char* folder = std::getenv("WEFT_FUZZ_SEEDS")) {
      int number = 0;
      for (const std::string& seed : target.seeds())
        write_file(join_path(folder, fmt::format("seed-{}", number++)), seed);
    }
    log_only_errors();
    return target;
  }
  std::exit(name == nullptr ? 0 : 2);
}

FuzzTarget running;

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  running = chosen_target();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const TempDir kScratch;
  try {
    running.parse({reinterpret_cast<const char*>(data), size}, kScratch);
  } catch (const Error&) {
    // The right answer to a bad input. Any other exception is a finding.
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  const bool is_json = size > 0 && data[0] == '{' && seed % 3 != 0;
  const std::string changed =
      is_json ? with_json_changed({reinterpret_cast<const char*>(data), size}, seed) : "";
  if (changed.empty() || changed.size() > most) return LLVMFuzzerMutate(data, size, most);
  std::copy(changed.begin(), changed.end(), data);
  return changed.size();
}

}  // namespace weft::testing
