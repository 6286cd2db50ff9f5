#pragma once

#include <string>

#include "weft/backend/profile.h"
#include "weft/backend/xla/pjrt/plugin.h"

namespace weft::xla {

// A plugin's own profiler, which runs while this lives.
class Tracer {
 public:
  // Throws if the plugin has none, or it does not start.
  explicit Tracer(const Plugin& plugin);
  Tracer(const Tracer&) = delete;
  ~Tracer();

  // Stops it, and gives a serialized XSpace.
  std::string finish();

 private:
  struct Api;

  void call(void* (*function)(void*), void* arguments) const;

  const Api* api_ = nullptr;
  void* profiler_ = nullptr;
};

// The operations of the first device in a serialized XSpace, each with the time in which no other
// ran within it. Throws if it is malformed.
std::vector<TimedOperation> device_operations(std::string_view xspace);

}  // namespace weft::xla
