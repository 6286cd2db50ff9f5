#pragma once

#include "weft/backend/backend.h"
#include "weft/backend/xla/pjrt/client.h"

namespace weft::xla {

class XlaBuffer;

// What a back end's buffers and executables share.
struct LocalDevices {
  std::shared_ptr<Client> client;
  std::vector<Device> devices;
  // PJRT moves whole arrays, so parts are read and written in copies on the host. Only this buffer
  // has any, which bounds their memory.
  const XlaBuffer* open_buffer = nullptr;
};

class XlaBuffer final : public Buffer {
 public:
  XlaBuffer(const TensorType& type, std::shared_ptr<LocalDevices> local, bool is_on_host = false)
      : Buffer(type),
        local_(std::move(local)),
        parts_(local_->devices.size()),
        is_on_host_(is_on_host) {}
  XlaBuffer(const XlaBuffer&) = delete;
  ~XlaBuffer() override;

  void write(int device, int64_t offset, std::span<const std::byte> bytes) override;
  void read(int device, int64_t offset, std::span<std::byte> bytes) const override;
  Promise read_later(int device) const override;

  // For a program's argument, and its result.
  Array array(int device) const;
  void replace(int device, Array array);

 private:
  struct Part {
    Array array;  // Null for zeros, and while `copy` is newer.
    std::vector<std::byte> copy;
  };

  std::span<std::byte> open(int device, int64_t offset, size_t size) const;
  void close() const;
  Array upload(int device, std::span<const std::byte> bytes) const;

  std::shared_ptr<LocalDevices> local_;
  mutable std::vector<Part> parts_;
  bool is_on_host_;
};

}  // namespace weft::xla
