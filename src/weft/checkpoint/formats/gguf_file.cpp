#include "weft/checkpoint/formats/gguf_file.h"

#include <limits>
#include <numeric>

namespace weft {
namespace {

enum class GgufValue : uint32_t { kUint32 = 4, kInt32, kFloat32, kBool, kString, kArray };

template <typename... Values>
std::string packed_fields(const Values&... values) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&values), sizeof(values)), ...);
  return bytes;
}

std::string packed_text(std::string_view text) {
  return packed_fields(uint64_t{text.size()}).append(text);
}

template <typename Number>
std::string packed_list(GgufValue kind, const std::vector<Number>& values) {
  return packed_fields(GgufValue::kArray, kind, uint64_t{values.size()})
      .append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Number));
}

// The data, and each tensor within it, starts at a multiple of this.
std::string padding_after(int64_t bytes) {
  constexpr int64_t kAlignment = 32;
  return std::string((kAlignment - bytes % kAlignment) % kAlignment, '\0');
}

std::string gguf_header(const GgufMetadata& metadata, const std::vector<GgufTensor>& tensors) {
  constexpr uint32_t kVersion = 3;
  std::string header(kGgufMagic);
  header += packed_fields(kVersion, uint64_t{tensors.size()}, uint64_t{metadata.encoded().size()});
  for (const auto& [key, value] : metadata.encoded()) header += packed_text(key) + value;
  int64_t offset = 0;
  for (const GgufTensor& tensor : tensors) {
    header += packed_text(tensor.name) + packed_fields(static_cast<uint32_t>(tensor.shape.size()));
    for (size_t axis = tensor.shape.size(); axis-- > 0;)
      header += packed_fields(tensor.shape[axis]);
    header += packed_fields(tensor.type, offset);
    offset += tensor.bytes() + std::ssize(padding_after(tensor.bytes()));
  }
  return header + padding_after(std::ssize(header));
}

}  // namespace

void GgufMetadata::count(const std::string& key, int64_t value) {
  if (value < 0 || value > std::numeric_limits<uint32_t>::max())
    fail("GGUF's {} cannot be {}", key, value);
  encoded_[key] = packed_fields(GgufValue::kUint32, static_cast<uint32_t>(value));
}

void GgufMetadata::real(const std::string& key, double value) {
  encoded_[key] = packed_fields(GgufValue::kFloat32, static_cast<float>(value));
}

void GgufMetadata::flag(const std::string& key, bool value) {
  encoded_[key] = packed_fields(GgufValue::kBool, value);
}

void GgufMetadata::text(const std::string& key, std::string_view value) {
  encoded_[key] = packed_fields(GgufValue::kString) + packed_text(value);
}

void GgufMetadata::integer(const std::string& key, int32_t value) {
  encoded_[key] = packed_fields(GgufValue::kInt32, value);
}

void GgufMetadata::integers(const std::string& key, const std::vector<int32_t>& values) {
  encoded_[key] = packed_list(GgufValue::kInt32, values);
}

void GgufMetadata::reals(const std::string& key, const std::vector<float>& values) {
  encoded_[key] = packed_list(GgufValue::kFloat32, values);
}

void GgufMetadata::texts(const std::string& key, const Strings& values) {
  std::string& list = encoded_[key] =
      packed_fields(GgufValue::kArray, GgufValue::kString, uint64_t{values.size()});
  for (const std::string& value : values) list += packed_text(value);
}

void GgufMetadata::include(const std::string& prefix, const GgufMetadata& other) {
  for (const auto& [key, value] : other.encoded_) encoded_[prefix + key] = value;
}

int64_t GgufTensor::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

void write_gguf(const File& file, const GgufMetadata& metadata,
                const std::vector<GgufTensor>& tensors) {
  file.write(gguf_header(metadata, tensors));
  for (const GgufTensor& tensor : tensors) {
    int64_t written = 0;
    tensor.produce([&](std::span<const float> rows) {
      file.write(gguf_bytes(rows, tensor.type, tensor.name));
      written += std::ssize(rows);
    });
    if (written != tensor.elements())
      fail("{} got {} values, and not {}", tensor.name, written, tensor.elements());
    file.write(padding_after(tensor.bytes()));
  }
}

}  // namespace weft
