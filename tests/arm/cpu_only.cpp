// Stands in for support/backends.cpp, which would link every layer in order to read keys.
#include "support/backends.h"

namespace weft::testing {

std::string backend_keys() { return " backend=cpu "; }

std::unique_ptr<Backend> test_backend(CpuOptions options) { return make_cpu_backend(options); }

CompileOptions test_compile_options() { return {}; }

}  // namespace weft::testing
