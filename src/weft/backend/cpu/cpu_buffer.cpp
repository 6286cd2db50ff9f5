#include "weft/backend/cpu/cpu_buffer.h"

#include <cstring>

#include "weft/base/error.h"

namespace weft::cpu {

CpuBuffer::CpuBuffer(const TensorType& type, int devices) : Buffer(type), pages_(devices) {
  for (Pages& pages : pages_) pages = Pages(type.bytes());
}

void CpuBuffer::write(int device, int64_t offset, std::span<const std::byte> bytes) {
  std::memcpy(at(device, offset, std::ssize(bytes)), bytes.data(), bytes.size());
}

void CpuBuffer::read(int device, int64_t offset, std::span<std::byte> bytes) const {
  std::memcpy(bytes.data(), at(device, offset, std::ssize(bytes)), bytes.size());
}

std::byte* CpuBuffer::at(int device, int64_t offset, int64_t length) const {
  if (offset < 0 || offset + length > type().bytes()) {
    fail("{} bytes at {} lie outside {}", length, offset, type().to_string());
  }
  return data(device) + offset;
}

}  // namespace weft::cpu
