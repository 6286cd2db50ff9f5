#pragma once

#include <functional>
#include <memory>
#include <span>

#include "weft/backend/xla/pjrt/plugin.h"
#include "weft/cluster/key_value_store.h"
#include "weft/graph/shape.h"

struct PJRT_Buffer;
struct PJRT_Client;
struct PJRT_Device;
struct PJRT_Executable;
struct PJRT_LoadedExecutable;
struct PJRT_TopologyDescription;

namespace weft::xla {

struct Device {
  int id;
  std::string kind;
  int64_t slice = 0;
  std::vector<int64_t> coordinates;  // On a TPU's torus; the last counts a chip's cores.
  int64_t memory_bytes = 0;          // 0 if the plugin does not say.
  std::string compute_capability;    // Of a CUDA card.
  PJRT_Device* handle = nullptr;     // Only for this process's own.
  int process = 0;                   // The one that holds it, by the plugin's count.
};

// An array on one device, or in the host memory beside it.
using Array = std::shared_ptr<PJRT_Buffer>;
using Arrays = std::vector<Array>;

struct Compiled {
  std::shared_ptr<PJRT_Executable> program;
  std::shared_ptr<PJRT_LoadedExecutable> loaded;  // Null without devices.
};

// A plugin's devices, or only its compiler for a description of them.
class Client : public std::enable_shared_from_this<Client> {
 public:
  // Processes meet through `store`, which is null for one alone.
  static std::shared_ptr<Client> connect(const Plugin& plugin, const Settings& settings,
                                         std::shared_ptr<KeyValueStore> store = nullptr);
  // `memory_bytes` is each device's, for a plugin that does not say.
  static std::shared_ptr<Client> describe(const Plugin& plugin, const std::string& topology,
                                          const Settings& settings, int64_t memory_bytes = 0);
  explicit Client(const Plugin& plugin) : plugin_(plugin), api_(plugin.api()) {}
  Client(const Client&) = delete;
  ~Client();

  const Plugin& plugin() const { return plugin_; }
  const std::string& platform() const { return platform_; }  // cpu, cuda, rocm or tpu
  const std::string& version() const { return version_; }
  // Of all processes.
  const std::vector<Device>& devices() const { return devices_; }
  bool can_run() const { return client_ != nullptr; }

  // `options` is a CompileOptionsProto.
  Compiled compile(const std::string& module, const std::string& options) const;
  std::string serialize(const Compiled& compiled) const;
  Compiled deserialize(std::string_view bytes) const;
  // The most that it holds on a device at once, arguments included.
  int64_t peak_bytes(const Compiled& compiled) const;

  // What is allocated on it, and reserved for programs; 0 if the plugin does not say.
  int64_t used_bytes(const Device& device) const;

  Array upload(const Device& device, bool on_host, const TensorType& type,
               std::span<const std::byte> bytes) const;
  // Starts the copy. The result waits for it.
  std::function<std::vector<std::byte>()> download(const Array& array,
                                                   const TensorType& type) const;
  // Starts a run with `arguments[i]` on `devices[i]`, and gives the results likewise.
  std::vector<Arrays> execute(const Compiled& compiled, const std::vector<Device>& devices,
                              const std::vector<Arrays>& arguments, size_t results) const;

 private:
  Array own(PJRT_Buffer* buffer) const;
  Compiled own(PJRT_Executable* program, PJRT_LoadedExecutable* loaded) const;

  const Plugin& plugin_;
  const PJRT_Api& api_;
  std::shared_ptr<KeyValueStore> store_;
  PJRT_Client* client_ = nullptr;
  PJRT_TopologyDescription* topology_ = nullptr;
  std::string platform_;
  std::string version_;
  std::vector<Device> devices_;
  mutable int launches_ = 0;
};

}  // namespace weft::xla
