// Finding devices and compiling. arrays.cpp has the rest of the class.
#include "weft/backend/xla/pjrt/client.h"

#include <cstring>

#include "weft/backend/xla/pjrt/api.h"
#include "weft/base/text.h"

namespace weft::xla {
namespace {

Device described(const PJRT_Api& api, PJRT_DeviceDescription* description) {
  const auto kind = WEFT_PJRT(api, DeviceDescription_Kind, .device_description = description);
  const auto found =
      WEFT_PJRT(api, DeviceDescription_Attributes, .device_description = description);
  Settings attributes = settings_of({found.attributes, found.num_attributes});
  const auto read = [&]<typename T>(const char* name, T& field) {
    if (const T* value = std::get_if<T>(&attributes[name])) field = *value;
  };
  Device device = {WEFT_PJRT(api, DeviceDescription_Id, .device_description = description).id,
                   {kind.device_kind, kind.device_kind_size}};
  device.process = WEFT_PJRT(api, DeviceDescription_ProcessIndex, .device_description = description)
                       .process_index;
  read("partition_index", device.slice);
  read("slice_index", device.slice);
  read("device_memory_bytes_limit", device.memory_bytes);
  read("compute_capability", device.compute_capability);
  if (attributes.contains("core_on_chip")) {
    read("coords", device.coordinates);
    read("core_on_chip", device.coordinates.emplace_back());
  }
  return device;
}

Device connected(const PJRT_Api& api, PJRT_Device* handle) {
  Device device =
      described(api, WEFT_PJRT(api, Device_GetDescription, .device = handle).device_description);
  if (!WEFT_PJRT(api, Device_IsAddressable, .device = handle).is_addressable) return device;
  device.handle = handle;
  try {
    const auto memory = WEFT_PJRT(api, Device_MemoryStats, .device = handle);
    if (memory.bytes_limit_is_set) device.memory_bytes = memory.bytes_limit;
  } catch (const Error&) {
    // The CPU plugin keeps no such figures.
  }
  return device;
}

template <typename Args>
PJRT_Error* get_value(Args* args, double seconds, PJRT_Error_Code if_absent) {
  const std::string key(args->key, args->key_size);
  const std::optional<std::string> value =
      static_cast<KeyValueStore*>(args->user_arg)->get(key, seconds);
  if (!value) {
    const std::string message = fmt::format("no process has set the key {}", excerpt(key));
    return (*args->callback_error)(if_absent, message.data(), message.size());
  }
  args->value = new char[value->size() + 1];
  std::memcpy(args->value, value->c_str(), value->size() + 1);
  args->value_size = value->size();
  args->value_deleter_callback = [](char* bytes) {
    delete[] bytes;
  };  // NOLINT(readability-non-const-parameter)
  return nullptr;
}

// Lets a client's processes meet through `store`, which must outlive it.
void add_callbacks(PJRT_Client_Create_Args& args, KeyValueStore& store) {
  args.kv_get_user_arg = args.kv_try_get_user_arg = args.kv_put_user_arg = &store;
  args.kv_get_callback = [](PJRT_KeyValueGetCallback_Args* call) {
    // An endless wait arrives as whatever it overflows to.
    constexpr double kDay = 86400;
    return get_value(call, call->timeout_in_ms < 0 ? kDay : call->timeout_in_ms / 1000.0,
                     PJRT_Error_Code_DEADLINE_EXCEEDED);
  };
  args.kv_try_get_callback = [](PJRT_KeyValueTryGetCallback_Args* call) {
    return get_value(call, 0, PJRT_Error_Code_NOT_FOUND);
  };
  args.kv_put_callback = [](PJRT_KeyValuePutCallback_Args* call) -> PJRT_Error* {
    static_cast<KeyValueStore*>(call->user_arg)
        ->put({call->key, call->key_size}, {call->value, call->value_size});
    return nullptr;
  };
}

}  // namespace

std::shared_ptr<Client> Client::connect(const Plugin& plugin, const Settings& settings,
                                        std::shared_ptr<KeyValueStore> store) {
  const PJRT_Api& api = plugin.api();
  auto made = std::make_shared<Client>(plugin);
  made->store_ = std::move(store);
  const std::vector<PJRT_NamedValue> options = named_values(settings);
  PJRT_Client_Create_Args args = {.struct_size = PJRT_Client_Create_Args_STRUCT_SIZE,
                                  .create_options = options.data(),
                                  .num_options = options.size()};
  if (made->store_) add_callbacks(args, *made->store_);
  PJRT_Client* client = made->client_ = invoke(api, api.PJRT_Client_Create, args).client;

  const auto name = WEFT_PJRT(api, Client_PlatformName, .client = client);
  made->platform_ = to_lower({name.platform_name, name.platform_name_size});
  const auto version = WEFT_PJRT(api, Client_PlatformVersion, .client = client);
  made->version_.assign(version.platform_version, version.platform_version_size);
  const auto all = WEFT_PJRT(api, Client_Devices, .client = client);
  for (PJRT_Device* device : std::span(all.devices, all.num_devices))
    made->devices_.push_back(connected(api, device));
  return made;
}

std::shared_ptr<Client> Client::describe(const Plugin& plugin, const std::string& topology,
                                         const Settings& settings, int64_t memory_bytes) {
  const PJRT_Api& api = plugin.api();
  auto made = std::make_shared<Client>(plugin);
  const std::vector<PJRT_NamedValue> options = named_values(settings);
  made->topology_ = WEFT_PJRT(api, TopologyDescription_Create, .topology_name = topology.data(),
                              .topology_name_size = topology.size(),
                              .create_options = options.data(), .num_options = options.size())
                        .topology;
  const auto name = WEFT_PJRT(api, TopologyDescription_PlatformName, .topology = made->topology_);
  made->platform_ = to_lower({name.platform_name, name.platform_name_size});
  const auto all =
      WEFT_PJRT(api, TopologyDescription_GetDeviceDescriptions, .topology = made->topology_);
  for (PJRT_DeviceDescription* device : std::span(all.descriptions, all.num_descriptions)) {
    made->devices_.push_back(described(api, device));
    if (memory_bytes > 0) made->devices_.back().memory_bytes = memory_bytes;
  }
  return made;
}

Client::~Client() {
  if (client_ != nullptr) WEFT_PJRT_DESTROY(api_, Client, .client = client_);
  if (topology_ != nullptr) WEFT_PJRT_DESTROY(api_, TopologyDescription, .topology = topology_);
}

Compiled Client::own(PJRT_Executable* program, PJRT_LoadedExecutable* loaded) const {
  Compiled compiled;
  if (loaded != nullptr) {
    compiled.loaded.reset(loaded, [client = shared_from_this()](PJRT_LoadedExecutable* doomed) {
      WEFT_PJRT_DESTROY(client->api_, LoadedExecutable, .executable = doomed);
    });
    program =
        WEFT_PJRT(api_, LoadedExecutable_GetExecutable, .loaded_executable = loaded).executable;
  }
  compiled.program.reset(program, [client = shared_from_this()](PJRT_Executable* doomed) {
    WEFT_PJRT_DESTROY(client->api_, Executable, .executable = doomed);
  });
  return compiled;
}

Compiled Client::compile(const std::string& module, const std::string& options) const {
  constexpr std::string_view kFormat = "mlir";
  Padded<PJRT_Program> program({.struct_size = PJRT_Program_STRUCT_SIZE,
                                .code = const_cast<char*>(module.data()),
                                .code_size = module.size(),
                                .format = kFormat.data(),
                                .format_size = kFormat.size()});
  if (can_run()) {
    return own(nullptr,
               WEFT_PJRT(api_, Client_Compile, .client = client_, .program = program.get(),
                         .compile_options = options.data(), .compile_options_size = options.size())
                   .executable);
  }
  return own(WEFT_PJRT(api_, Compile, .topology = topology_, .program = program.get(),
                       .compile_options = options.data(), .compile_options_size = options.size())
                 .executable,
             nullptr);
}

std::string Client::serialize(const Compiled& compiled) const {
  const auto made = WEFT_PJRT(api_, Executable_Serialize, .executable = compiled.program.get());
  std::string bytes(made.serialized_bytes, made.serialized_bytes_size);
  made.serialized_executable_deleter(made.serialized_executable);
  return bytes;
}

Compiled Client::deserialize(std::string_view bytes) const {
  return own(nullptr, WEFT_PJRT(api_, Executable_DeserializeAndLoad, .client = client_,
                                .serialized_executable = bytes.data(),
                                .serialized_executable_size = bytes.size())
                          .loaded_executable);
}

int64_t Client::used_bytes(const Device& device) const {
  if (device.handle == nullptr || device.memory_bytes == 0) return 0;
  const auto memory = WEFT_PJRT(api_, Device_MemoryStats, .device = device.handle);
  return memory.bytes_in_use + (memory.bytes_reserved_is_set ? memory.bytes_reserved : 0);
}

int64_t Client::peak_bytes(const Compiled& compiled) const {
  const auto memory =
      WEFT_PJRT(api_, Executable_GetCompiledMemoryStats, .executable = compiled.program.get());
  // Only the TPU's compiler packs memory as tightly as the peak that it reports, and that peak
  // counts the host's memory too.
  const bool uses_host = memory.host_argument_size_in_bytes + memory.host_output_size_in_bytes +
                             memory.host_temp_size_in_bytes >
                         0;
  if (platform_ == "tpu" && !uses_host && memory.peak_memory_in_bytes > 0)
    return memory.peak_memory_in_bytes;
  return memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes +
         memory.temp_size_in_bytes;
}

}  // namespace weft::xla
