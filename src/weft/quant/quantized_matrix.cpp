#include "weft/quant/quantized_matrix.h"

#include <cstring>

namespace weft {
namespace {

template <typename T>
std::span<const std::byte> take_into(std::vector<T>& values, std::span<const std::byte> bytes) {
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(T));
  return bytes.subspan(values.size() * sizeof(T));
}

template <typename T>
void append(std::vector<std::byte>& bytes, const std::vector<T>& values) {
  const std::span more = std::as_bytes(std::span(values));
  bytes.insert(bytes.end(), more.begin(), more.end());
}

}  // namespace

int64_t StoredQuantization::matrix_bytes() const {
  return form.columns * (4 + 2 * groups_in_column()) +
         ceil_div(form.elements() * bits_of(format), 8);
}

QuantizedMatrix::QuantizedMatrix(const StoredQuantization& of)
    : kind(of),
      scales(of.form.columns),
      groups(of.form.columns * of.groups_in_column()),
      codes(of.form.elements()) {}

QuantizedMatrix::QuantizedMatrix(const StoredQuantization& of, std::span<const std::byte> bytes)
    : QuantizedMatrix(of) {
  bytes = take_into(groups, take_into(scales, bytes));
  if (of.format == NumberFormat::kInt8) {
    take_into(codes, bytes);
    return;
  }
  for (size_t i = 0; i < codes.size(); ++i)
    codes[i] = static_cast<int8_t>(static_cast<int8_t>(bytes[i / 2] << (i % 2 == 0 ? 4 : 0)) >> 4);
}

std::vector<std::byte> QuantizedMatrix::to_bytes() const {
  std::vector<std::byte> bytes;
  append(bytes, scales);
  append(bytes, groups);
  if (kind.format == NumberFormat::kInt8) {
    append(bytes, codes);
    return bytes;
  }
  const size_t first = bytes.size();
  bytes.resize(kind.matrix_bytes());
  for (size_t i = 0; i < codes.size(); ++i)
    bytes[first + i / 2] |= static_cast<std::byte>((codes[i] & 0xF) << i % 2 * 4);
  return bytes;
}

float QuantizedMatrix::at(int64_t k, int64_t column) const {
  auto whole = static_cast<float>(codes[column * kind.form.depth + k]);
  if (!groups.empty()) {
    const Group& group = groups[column * kind.groups_in_column() + k / kGroupDepth];
    whole = whole * static_cast<float>(group.step) + static_cast<float>(group.offset * kOffsetUnit);
  }
  return whole * scales[column];
}

std::vector<float> QuantizedMatrix::values() const {
  std::vector<float> all(codes.size());
  for (int64_t column = 0; column < kind.form.columns; ++column) {
    for (int64_t k = 0; k < kind.form.depth; ++k) all[kind.form.index(k, column)] = at(k, column);
  }
  return all;
}

}  // namespace weft
