#pragma once

#include "weft/base/error.h"
#include "weft/base/function_ref.h"
#include "weft/checkpoint/blocks.h"
#include "weft/io/safetensors.h"

namespace weft {

// Writes and syncs a file, asking for one tensor's bytes at a time, by its index in `tensors`.
inline void write_safetensors(const std::string& path, const std::vector<StoredTensor>& tensors,
                              FunctionRef<std::span<const std::byte>(size_t)> bytes_of) {
  const File file = start_safetensors(path, tensors);
  for (size_t i = 0; i < tensors.size(); ++i) {
    const std::span<const std::byte> bytes = bytes_of(i);
    if (std::ssize(bytes) != tensors[i].bytes()) {
      fail("cannot write {} to {}: its bytes do not match its shape", tensors[i].name, path);
    }
    file.write(bytes);
  }
  file.sync();
}

inline std::vector<std::byte> read_bytes(const SafetensorsReader& file, const std::string& name) {
  const StoredTensor* tensor = file.find(name);
  if (tensor == nullptr) fail("{} has no tensor {}", file.path(), name);
  std::vector<std::byte> bytes(tensor->bytes());
  file.read_at(name, 0, bytes);
  return bytes;
}

// Turns the bytes of a float16 or bfloat16 tensor into those of float32; others pass unchanged.
inline std::vector<std::byte> widen_to_float32(DType dtype, std::vector<std::byte> bytes) {
  if (size_of(dtype) != 2) return bytes;
  std::vector<float> values(bytes.size() / 2);
  widen(dtype, bytes.data(), values);
  const std::span wide = std::as_bytes(std::span(values));
  return {wide.begin(), wide.end()};
}

}  // namespace weft
