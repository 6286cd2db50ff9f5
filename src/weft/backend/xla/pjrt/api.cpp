#include "weft/backend/xla/pjrt/api.h"

namespace weft::xla {

void check(const PJRT_Api& api, PJRT_Error* error) {
  if (error == nullptr) return;
  const auto text = WEFT_PJRT(api, Error_Message, .error = error);
  const std::string message = "XLA: " + std::string(text.message, text.message_size);
  Padded<PJRT_Error_GetCode_Args> asked(
      {.struct_size = PJRT_Error_GetCode_Args_STRUCT_SIZE, .error = error});
  const bool has_code = api.PJRT_Error_GetCode(asked.get()) == nullptr;
  WEFT_PJRT(api, Error_Destroy, .error = error);
  if (has_code && asked.get()->code == PJRT_Error_Code_RESOURCE_EXHAUSTED)
    throw OutOfMemory(message);
  throw Error(message);
}

void await(const PJRT_Api& api, PJRT_Event* event) {
  Padded<PJRT_Event_Await_Args> args(
      {.struct_size = PJRT_Event_Await_Args_STRUCT_SIZE, .event = event});
  PJRT_Error* error = api.PJRT_Event_Await(args.get());
  WEFT_PJRT_DESTROY(api, Event, .event = event);
  check(api, error);
}

std::vector<PJRT_NamedValue> named_values(const Settings& settings) {
  std::vector<PJRT_NamedValue> values;
  for (const auto& [name, setting] : settings) {
    PJRT_NamedValue value = {.struct_size = PJRT_NamedValue_STRUCT_SIZE,
                             .name = name.data(),
                             .name_size = name.size(),
                             .type = static_cast<PJRT_NamedValue_Type>(setting.index()),
                             .value_size = 1};
    if (const auto* text = std::get_if<std::string>(&setting)) {
      value.string_value = text->data();
      value.value_size = text->size();
    } else if (const auto* list = std::get_if<std::vector<int64_t>>(&setting)) {
      value.int64_array_value = list->data();
      value.value_size = list->size();
    } else if (const auto* integer = std::get_if<int64_t>(&setting)) {
      value.int64_value = *integer;
    } else if (const auto* real = std::get_if<float>(&setting)) {
      value.float_value = *real;
    } else {
      value.bool_value = std::get<bool>(setting);
    }
    values.push_back(value);
  }
  return values;
}

Settings settings_of(std::span<const PJRT_NamedValue> values) {
  Settings settings;
  for (const PJRT_NamedValue& value : values) {
    const std::string name(value.name, value.name_size);
    if (value.type == PJRT_NamedValue_kString)
      settings[name] = std::string(value.string_value, value.value_size);
    if (value.type == PJRT_NamedValue_kInt64) settings[name] = value.int64_value;
    if (value.type == PJRT_NamedValue_kInt64List)
      settings[name] =
          std::vector(value.int64_array_value, value.int64_array_value + value.value_size);
  }
  return settings;
}

}  // namespace weft::xla
