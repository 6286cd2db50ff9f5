// The client's arrays, and running programs on them.
#include <algorithm>
#include <numeric>

#include "weft/backend/xla/pjrt/api.h"
#include "weft/backend/xla/pjrt/client.h"

namespace weft::xla {
namespace {

PJRT_Buffer_Type element_type(DType dtype) {
  return dtype == DType::kInt32     ? PJRT_Buffer_Type_S32
         : dtype == DType::kFloat32 ? PJRT_Buffer_Type_F32
                                    : PJRT_Buffer_Type_BF16;
}

PJRT_Memory* host_memory(const PJRT_Api& api, PJRT_Device* device) {
  const auto all = WEFT_PJRT(api, Device_AddressableMemories, .device = device);
  for (PJRT_Memory* memory : std::span(all.memories, all.num_memories)) {
    const auto kind = WEFT_PJRT(api, Memory_Kind, .memory = memory);
    if (std::string_view(kind.kind, kind.kind_size) == "pinned_host") return memory;
  }
  fail("this plugin cannot keep arrays in host memory; set optimizer_memory_host_offload=false");
}

// A copy to the host, which must end before its bytes are freed.
struct Download {
  Download(const PJRT_Api& plugin, Array array, int64_t size)
      : api(plugin), source(std::move(array)), bytes(size) {}
  Download(const Download&) = delete;
  ~Download() {
    try {
      finish();
    } catch (const Error&) {
      // Nobody wants the result.
    }
  }

  void finish() {
    if (event != nullptr) await(api, std::exchange(event, nullptr));
  }

  const PJRT_Api& api;
  Array source;
  std::vector<std::byte> bytes;
  PJRT_Event* event = nullptr;
};

}  // namespace

Array Client::own(PJRT_Buffer* buffer) const {
  return {buffer, [client = shared_from_this()](PJRT_Buffer* doomed) {
            WEFT_PJRT_DESTROY(client->api_, Buffer, .buffer = doomed);
          }};
}

Array Client::upload(const Device& device, bool on_host, const TensorType& type,
                     std::span<const std::byte> bytes) const {
  const std::vector<int64_t> sizes = type.shape.sizes();
  const auto made = WEFT_PJRT(
      api_, Client_BufferFromHostBuffer, .client = client_, .data = bytes.data(),
      .type = element_type(type.dtype), .dims = sizes.data(), .num_dims = sizes.size(),
      .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableOnlyDuringCall,
      .device = device.handle, .memory = on_host ? host_memory(api_, device.handle) : nullptr);
  WEFT_PJRT_DESTROY(api_, Event, .event = made.done_with_host_buffer);
  return own(made.buffer);
}

std::function<std::vector<std::byte>()> Client::download(const Array& array,
                                                         const TensorType& type) const {
  // Without a layout, the copy would keep the device's order of axes.
  std::vector<int64_t> innermost_first(type.shape.rank());
  std::iota(innermost_first.rbegin(), innermost_first.rend(), 0);
  Padded<PJRT_Buffer_MemoryLayout> layout(
      {.struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE,
       .tiled = {.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE,
                 .minor_to_major = innermost_first.data(),
                 .minor_to_major_size = innermost_first.size()},
       .type = PJRT_Buffer_MemoryLayout_Type_Tiled});
  const auto copy = std::make_shared<Download>(api_, array, type.bytes());
  copy->event =
      WEFT_PJRT(api_, Buffer_ToHostBuffer, .src = array.get(), .host_layout = layout.get(),
                .dst = copy->bytes.data(), .dst_size = copy->bytes.size())
          .event;
  return [copy] {
    copy->finish();
    return std::move(copy->bytes);
  };
}

std::vector<Arrays> Client::execute(const Compiled& compiled, const std::vector<Device>& devices,
                                    const std::vector<Arrays>& arguments, size_t results) const {
  const auto order =
      WEFT_PJRT(api_, LoadedExecutable_AddressableDevices, .executable = compiled.loaded.get());
  const std::span<PJRT_Device* const> expected(order.addressable_devices,
                                               order.num_addressable_devices);
  if (!std::ranges::equal(expected, devices, {}, {}, &Device::handle))
    fail("the program was compiled for other devices than these");

  std::vector<std::vector<PJRT_Buffer*>> inputs(devices.size());
  std::vector<std::vector<PJRT_Buffer*>> outputs(devices.size(),
                                                 std::vector<PJRT_Buffer*>(results));
  std::vector<PJRT_Buffer* const*> input_lists;
  std::vector<PJRT_Buffer**> output_lists;
  for (size_t device = 0; device < devices.size(); ++device) {
    for (const Array& array : arguments[device]) inputs[device].push_back(array.get());
    input_lists.push_back(inputs[device].data());
    output_lists.push_back(outputs[device].data());
  }
  // By the launch's number, a TPU notices hosts that are out of step.
  Padded<PJRT_ExecuteOptions> options({.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE,
                                       .launch_id = launches_ = launches_ % (1 << 30) + 1});
  WEFT_PJRT(api_, LoadedExecutable_Execute, .executable = compiled.loaded.get(),
            .options = options.get(), .argument_lists = input_lists.data(),
            .num_devices = devices.size(), .num_args = inputs[0].size(),
            .output_lists = output_lists.data());

  std::vector<Arrays> made(devices.size());
  for (size_t device = 0; device < devices.size(); ++device) {
    for (PJRT_Buffer* buffer : outputs[device]) made[device].push_back(own(buffer));
  }
  return made;
}

}  // namespace weft::xla
