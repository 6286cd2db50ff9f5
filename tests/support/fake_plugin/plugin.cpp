// A PJRT plugin that runs nothing. It states the versions that the environment gives it, and its
// client only meets the other processes, writes what it heard to $FAKE_LOG<rank>, and fails. With
// $FAKE_HOSTS, the client lists two devices for each host instead, and holds those of $FAKE_HOST.
// As it is loaded, it prints the variable that $FAKE_SHOWN names.
#include <pjrt_c_api.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

struct PJRT_DeviceDescription {
  int id;
};

struct PJRT_Device {
  PJRT_DeviceDescription description;
};

namespace {

// What a PJRT_Error points to. Callers leave that to the plugin.
struct Failure {
  PJRT_Error_Code code;
  std::string message;
};

const Failure* failure_of(const PJRT_Error* error) {
  return reinterpret_cast<const Failure*>(error);
}

PJRT_Error* refusal(PJRT_Error_Code code, std::string message) {
  return reinterpret_cast<PJRT_Error*>(new Failure{code, std::move(message)});
}

PJRT_CallbackError make_error = [](PJRT_Error_Code code, const char* message, size_t size) {
  return refusal(code, {message, size});
};

int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoi(text);
}

int64_t option(const PJRT_Client_Create_Args& args, const std::string& name) {
  for (size_t i = 0; i < args.num_options; ++i) {
    if (name == std::string(args.create_options[i].name, args.create_options[i].name_size))
      return args.create_options[i].int64_value;
  }
  return -1;
}

// Large, and with zeros in it, as a topology's message is.
std::string card_of(int64_t node) {
  return std::string(300000, static_cast<char>(node)) + std::to_string(node);
}

template <typename Args>
std::string fetch(PJRT_Error* (*callback)(Args*), Args args, const std::string& key) {
  args.key = key.data();
  args.key_size = key.size();
  args.callback_error = &make_error;
  if (const PJRT_Error* error = callback(&args)) {
    const int code = failure_of(error)->code;
    delete failure_of(error);
    return "error " + std::to_string(code);
  }
  std::string value(args.value, args.value_size);
  args.value_deleter_callback(args.value);
  return value;
}

PJRT_Error* create_client(PJRT_Client_Create_Args* args) {
  const int64_t node = option(*args, "node_id");
  const auto put = [&](const std::string& key, const std::string& value) {
    PJRT_KeyValuePutCallback_Args call = {.key = key.data(),
                                          .key_size = key.size(),
                                          .value = value.data(),
                                          .value_size = value.size(),
                                          .user_arg = args->kv_put_user_arg};
    args->kv_put_callback(&call);
  };
  const auto get = [&](const std::string& key, int milliseconds) {
    return fetch(args->kv_get_callback,
                 {.timeout_in_ms = milliseconds, .user_arg = args->kv_get_user_arg}, key);
  };
  if (node >= 0) {
    std::ofstream log(std::getenv("FAKE_LOG") + std::to_string(node));
    put("card" + std::to_string(node), card_of(node));
    for (int64_t other = 0; other < option(*args, "num_nodes"); ++other)
      log << (get("card" + std::to_string(other), 60000) == card_of(other) ? "met " : "missed ");
    log << get("absent", 20) << ", "
        << fetch(args->kv_try_get_callback, {.user_arg = args->kv_try_get_user_arg}, "absent")
        << std::flush;
    put("done" + std::to_string(node), "");
    for (int64_t other = 0; other < option(*args, "num_nodes"); ++other)
      get("done" + std::to_string(other), 60000);
  }
  if (setting("FAKE_HOSTS", 0) > 0) return nullptr;
  return refusal(PJRT_Error_Code_NOT_FOUND, "no fake devices");
}

PJRT_Error* list_devices(PJRT_Client_Devices_Args* args) {
  static std::vector<PJRT_Device> devices(2 * setting("FAKE_HOSTS", 0));
  static std::vector<PJRT_Device*> handles(devices.size());
  for (size_t i = 0; i < devices.size(); ++i)
    (handles[i] = &devices[i])->description.id = static_cast<int>(i);
  args->devices = handles.data();
  args->num_devices = handles.size();
  return nullptr;
}

// Leaves every result empty.
template <typename Args>
PJRT_Error* succeed(Args* /*args*/) {
  return nullptr;
}

PJRT_Error* attributes(PJRT_Plugin_Attributes_Args* args) {
  static const std::array<int64_t, 3> kVersion = {1, setting("FAKE_STABLEHLO", 13), 0};
  static const std::string kName = "stablehlo_current_version";
  static const PJRT_NamedValue kValue = {.name = kName.data(),
                                         .name_size = kName.size(),
                                         .type = PJRT_NamedValue_kInt64List,
                                         .int64_array_value = kVersion.data(),
                                         .value_size = kVersion.size()};
  args->attributes = &kValue;
  args->num_attributes = 1;
  return nullptr;
}

}  // namespace

extern "C" const PJRT_Api* GetPjrtApi() {  // NOLINT(readability-identifier-naming)
  if (const char* name = std::getenv("FAKE_SHOWN")) {
    const char* value = std::getenv(name);
    std::printf("[%s]\n", value == nullptr ? "unset" : value);
  }
  static const PJRT_Api kApi = {
      .pjrt_api_version = {.major_version = setting("FAKE_MAJOR", 0),
                           .minor_version = setting("FAKE_MINOR", 81)},
      .PJRT_Error_Destroy = [](PJRT_Error_Destroy_Args* args) { delete failure_of(args->error); },
      .PJRT_Error_Message =
          [](PJRT_Error_Message_Args* args) {
            args->message = failure_of(args->error)->message.data();
            args->message_size = failure_of(args->error)->message.size();
          },
      .PJRT_Error_GetCode = [](PJRT_Error_GetCode_Args* args) -> PJRT_Error* {
        args->code = failure_of(args->error)->code;
        return nullptr;
      },
      .PJRT_Plugin_Initialize = [](PJRT_Plugin_Initialize_Args*) -> PJRT_Error* { return nullptr; },
      .PJRT_Plugin_Attributes = attributes,
      .PJRT_Client_Create = create_client,
      .PJRT_Client_PlatformName = succeed,
      .PJRT_Client_PlatformVersion = succeed,
      .PJRT_Client_Devices = list_devices,
      .PJRT_DeviceDescription_Id = [](PJRT_DeviceDescription_Id_Args* args) -> PJRT_Error* {
        args->id = args->device_description->id;
        return nullptr;
      },
      .PJRT_DeviceDescription_ProcessIndex = succeed,
      .PJRT_DeviceDescription_Attributes = succeed,
      .PJRT_DeviceDescription_Kind = succeed,
      .PJRT_Device_GetDescription = [](PJRT_Device_GetDescription_Args* args) -> PJRT_Error* {
        args->device_description = &args->device->description;
        return nullptr;
      },
      .PJRT_Device_IsAddressable = [](PJRT_Device_IsAddressable_Args* args) -> PJRT_Error* {
        args->is_addressable = args->device->description.id / 2 == setting("FAKE_HOST", 0);
        return nullptr;
      },
      .PJRT_Device_MemoryStats = succeed};
  return &kApi;
}
