#pragma once

// The C API, for this folder's sources alone.
#include <pjrt_c_api.h>

#include <array>
#include <cstring>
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

// A struct of the API, with zeros after it that count in its size. Later versions add fields at the
// end, whose defaults are zeros, and their plugins refuse a struct that is too short to have them.
// Earlier plugins ignore what they do not know.
template <typename Struct>
class Padded {
 public:
  explicit Padded(const Struct& fields) {
    std::memset(static_cast<void*>(this), 0, sizeof *this);
    std::memcpy(&fields_, &fields, fields.struct_size);
    fields_.struct_size = sizeof *this;
  }

  Struct* get() { return &fields_; }

 private:
  Struct fields_;
  [[maybe_unused]] std::array<std::byte, 256> later_fields_;
};

template <typename Result, typename Args>
Args invoke(const PJRT_Api& api, Result (*function)(Args*), Args args) {
  Padded<Args> padded(args);
  if constexpr (std::is_void_v<Result>) {
    function(padded.get());
  } else {
    check(api, function(padded.get()));
  }
  return *padded.get();
}

// For destructors, which have nobody to tell.
template <typename Args>
void destroy(const PJRT_Api& api, PJRT_Error* (*function)(Args*), Args args) {
  if (PJRT_Error* error = function(Padded(args).get()))
    invoke(api, api.PJRT_Error_Destroy,
           {.struct_size = PJRT_Error_Destroy_Args_STRUCT_SIZE, .error = error});
}

}  // namespace weft::xla

// Calls PJRT_<name> with the given fields, and gives its arguments back with the results filled in.
#define WEFT_PJRT(api, name, ...)             \
  ::weft::xla::invoke(api, (api).PJRT_##name, \
                      {.struct_size = PJRT_##name##_Args_STRUCT_SIZE, __VA_ARGS__})
#define WEFT_PJRT_DESTROY(api, name, ...)                \
  ::weft::xla::destroy(api, (api).PJRT_##name##_Destroy, \
                       {.struct_size = PJRT_##name##_Destroy_Args_STRUCT_SIZE, __VA_ARGS__})
