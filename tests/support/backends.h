#pragma once

#include <gtest/gtest.h>

#include "weft/backend/cpu/cpu_backend.h"
#include "weft/backend/plugins.h"
#include "weft/config/config.h"

// The same tests run on each back end. $WEFT_TEST_KEYS selects it, with keys such as backend=xla.
namespace weft::testing {

// Those keys, and others that suit tests. Without any, they select the CPU back end.
std::string backend_keys();
inline bool is_on_cpu_backend() { return backend_keys().find("backend=cpu") != std::string::npos; }

// `config` has them. Plain definitions always run on the CPU back end.
std::unique_ptr<Backend> test_backend(const Config& config, CpuOptions options = {});
std::unique_ptr<Backend> test_backend(CpuOptions options = {});

// Training's, but a CPU that can multiplies in bfloat16 in spite of backend_keys()' precision.
CompileOptions test_compile_options(const Config& config);
// For test_backend(options). On a CPU they round nothing.
CompileOptions test_compile_options();

// While it lives, these keys take the place of $WEFT_TEST_KEYS.
class WithBackend {
 public:
  explicit WithBackend(const std::string& keys);
  WithBackend(const WithBackend&) = delete;
  ~WithBackend();

 private:
  std::string before_;
};

}  // namespace weft::testing

#define SKIP_WITHOUT_PLUGIN(name)      \
  if (!::weft::xla::find_plugin(name)) \
  GTEST_SKIP() << "needs `weft plugins install " << (name) << '`'
