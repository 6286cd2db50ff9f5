// The plugin at $FAKE_WRAPPED, with a profiler whose trace is the file $FAKE_TRACE. It is also a
// CUDA runtime that only says when it is asked to profile. Like a later plugin, it runs programs
// only if their arguments have room for fields that the header lacks.
#include <dlfcn.h>
#include <pjrt_c_api.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>
#include <utility>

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

PJRT_LoadedExecutable_Execute* wrapped_execute = nullptr;

template <typename Struct>
void require_later_fields(const Struct& given, size_t known_size) {
  const char* bytes = reinterpret_cast<const char*>(&given);
  if (given.struct_size < known_size + 64 ||
      std::any_of(bytes + known_size, bytes + given.struct_size,
                  [](char byte) { return byte != 0; }))
    std::abort();
}

PJRT_Error* execute(PJRT_LoadedExecutable_Execute_Args* args) {
  require_later_fields(*args, PJRT_LoadedExecutable_Execute_Args_STRUCT_SIZE);
  require_later_fields(*args->options, PJRT_ExecuteOptions_STRUCT_SIZE);
  return wrapped_execute(args);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" const PJRT_Api* GetPjrtApi() {
  using Function = void* (*)(void*);
  static const std::array<Function, 10> kFunctions = {nullptr, nullptr, nullptr, nullptr, nullptr,
                                                      succeed, succeed, succeed, succeed, collect};
  void* wrapped = dlopen(std::getenv("FAKE_WRAPPED"), RTLD_LAZY);
  const PJRT_Api* theirs = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(wrapped, "GetPjrtApi"))();
  static PJRT_Api api = {};
  std::memcpy(&api, theirs, std::min(theirs->struct_size, sizeof api));
  wrapped_execute = std::exchange(api.PJRT_LoadedExecutable_Execute, execute);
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
