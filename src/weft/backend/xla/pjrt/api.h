#pragma once

// The C API, for this folder's sources alone.
#include <pjrt_c_api.h>

#include <span>

#include "weft/backend/xla/pjrt/plugin.h"

namespace weft::xla {

// Throws an Error with the plugin's message, if there is one.
void check(const PJRT_Api& api, PJRT_Error* error);

// Waits for the event and destroys it.
void await(const PJRT_Api& api, PJRT_Event* event);

// They point into `settings`.
std::vector<PJRT_NamedValue> named_values(const Settings& settings);
Settings settings_of(std::span<const PJRT_NamedValue> values);

template <typename Result, typename Args>
Args invoke(const PJRT_Api& api, Result (*function)(Args*), Args args) {
  if constexpr (std::is_void_v<Result>) {
    function(&args);
  } else {
    check(api, function(&args));
  }
  return args;
}

// For destructors, which have nobody to tell.
template <typename Args>
void destroy(const PJRT_Api& api, PJRT_Error* (*function)(Args*), Args args) {
  PJRT_Error_Destroy_Args error = {.struct_size = PJRT_Error_Destroy_Args_STRUCT_SIZE,
                                   .error = function(&args)};
  if (error.error != nullptr) api.PJRT_Error_Destroy(&error);
}

}  // namespace weft::xla

// Calls PJRT_<name> with the given fields, and gives its arguments back with the results filled in.
#define WEFT_PJRT(api, name, ...)             \
  ::weft::xla::invoke(api, (api).PJRT_##name, \
                      {.struct_size = PJRT_##name##_Args_STRUCT_SIZE, __VA_ARGS__})
#define WEFT_PJRT_DESTROY(api, name, ...)                \
  ::weft::xla::destroy(api, (api).PJRT_##name##_Destroy, \
                       {.struct_size = PJRT_##name##_Destroy_Args_STRUCT_SIZE, __VA_ARGS__})
