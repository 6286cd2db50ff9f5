#include "weft/cli/version.h"

#include "weft/backend/host.h"
#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/io/module.h"

namespace weft {

std::string describe_build(const char* version) {
  std::string text =
      fmt::format("weft {}\ncompiler: {}\nkernels for this processor, best first: {}", version,
                  __VERSION__, join(cpu::instruction_sets(), ", "));
  for (const auto& [name, purpose] : {std::pair("mpi", "MPI"),
                                      {"http", "gs:// and the Hub"},
                                      {"s3", "s3://"},
                                      {"tables", "Parquet and Arrow"},
                                      {"server", "serving"},
                                      {"llguidance", "structured output"},
                                      {"editor", "line editing"}}) {
    try {
      module_entry(name, "no; it needs its libraries");
      text += fmt::format("\n{}: yes", purpose);
    } catch (const Error& error) {
      text += fmt::format("\n{}: {}", purpose, error.what());
    }
  }
  return text;
}

}  // namespace weft
