// The plugin at $FAKE_WRAPPED, with a profiler whose trace is the file $FAKE_TRACE. It is also a
// CUDA runtime that only says when it is asked to profile.
#include <dlfcn.h>
#include <pjrt_c_api.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>

namespace {

struct Collection {
  size_t size;
  void* profiler;
  const char* data;
  size_t data_size;
};

void* succeed(void* /*arguments*/) { return nullptr; }

void* collect(void* arguments) {
  static std::string trace;
  trace = (std::ostringstream() << std::ifstream(std::getenv("FAKE_TRACE")).rdbuf()).str() + '\0';
  static_cast<Collection*>(arguments)->data = trace.data();
  static_cast<Collection*>(arguments)->data_size = trace.size();
  return nullptr;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" const PJRT_Api* GetPjrtApi() {
  using Function = void* (*)(void*);
  static const std::array<Function, 10> kFunctions = {nullptr, nullptr, nullptr, nullptr, nullptr,
                                                      succeed, succeed, succeed, succeed, collect};
  void* wrapped = dlopen(std::getenv("FAKE_WRAPPED"), RTLD_LAZY);
  static PJRT_Api api = *reinterpret_cast<const PJRT_Api* (*)()>(dlsym(wrapped, "GetPjrtApi"))();
  static struct {
    PJRT_Extension_Base base;
    const void* functions;
  } extension = {{0, PJRT_Extension_Type_Profiler, api.extension_start}, kFunctions.data()};
  api.extension_start = &extension.base;
  return &api;
}

extern "C" int cudaProfilerStart() { return std::puts("CUDA starts") < 0 ? 1 : 0; }
extern "C" int cudaProfilerStop() { return std::puts("CUDA stops") < 0 ? 1 : 0; }
// NOLINTEND(readability-identifier-naming)
