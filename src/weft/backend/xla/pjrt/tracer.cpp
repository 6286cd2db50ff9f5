#include "weft/backend/xla/pjrt/tracer.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "weft/backend/xla/pjrt/api.h"
#include "weft/base/error.h"

// The build needs pjrt_c_api.h alone, so the layouts of the profiler's version 1 are stated here.
namespace weft::xla {

struct Tracer::Api {
  size_t size;
  void* reserved;
  void (*destroy_error)(void*);
  void (*describe_error)(void*);
  void* error_code;
  void* (*create)(void*);
  void* (*destroy)(void*);
  void* (*start)(void*);
  void* (*stop)(void*);
  void* (*collect)(void*);
};

namespace {

struct Extension {
  PJRT_Extension_Base base;
  const void* api;
};

struct ErrorArguments {
  size_t size = sizeof(ErrorArguments);
  void* reserved = nullptr;
  void* error;
  const char* message = nullptr;
  size_t message_size = 0;
};

struct CreateArguments {
  size_t size = sizeof(CreateArguments);
  const char* options;
  size_t options_size;
  void* profiler = nullptr;
};

// Starting, stopping and destroying read only the profiler.
struct Arguments {
  size_t size = sizeof(Arguments);
  void* profiler;
  const char* data = nullptr;
  size_t data_size = 0;
};

// A ProfileOptions, with JAX's defaults but for Python.
std::string options() {
  enum Field { kHostLevel = 2, kDeviceLevel = 3, kVersion = 5, kWithHlo = 7 };
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  writer.add_uint32(kHostLevel, 2);
  writer.add_uint32(kDeviceLevel, 1);
  writer.add_uint32(kVersion, 1);
  writer.add_bool(kWithHlo, true);
  return bytes;
}

}  // namespace

Tracer::Tracer(const Plugin& plugin) {
  for (const auto* next = plugin.api().extension_start; next != nullptr; next = next->next) {
    if (next->type == PJRT_Extension_Type_Profiler)
      api_ = static_cast<const Api*>(reinterpret_cast<const Extension*>(next)->api);
  }
  if (api_ == nullptr) fail("the plugin {} has no profiler", plugin.path());
  const std::string chosen = options();
  CreateArguments created = {.options = chosen.data(), .options_size = chosen.size()};
  call(api_->create, &created);
  Arguments started = {.profiler = profiler_ = created.profiler};
  try {
    call(api_->start, &started);
  } catch (const Error&) {
    api_->destroy(&started);
    throw;
  }
}

Tracer::~Tracer() {
  Arguments arguments = {.profiler = profiler_};
  ErrorArguments failure = {.error = api_->destroy(&arguments)};
  if (failure.error != nullptr) api_->destroy_error(&failure);
}

void Tracer::call(void* (*function)(void*), void* arguments) const {
  ErrorArguments failure = {.error = function(arguments)};
  if (failure.error == nullptr) return;
  api_->describe_error(&failure);
  const std::string message(failure.message, failure.message_size);
  api_->destroy_error(&failure);
  fail("the plugin's profiler failed: {}", message);
}

std::string Tracer::finish() {
  Arguments arguments = {.profiler = profiler_};
  call(api_->stop, &arguments);
  call(api_->collect, &arguments);
  std::string space(arguments.data, arguments.data_size);
  // XLA's own plugins give one byte too many, on which a strict parser fails.
  try {
    for (protozero::pbf_reader fields(space); fields.next();) fields.skip();
  } catch (const protozero::exception&) {
    space.pop_back();
  }
  return space;
}

}  // namespace weft::xla
