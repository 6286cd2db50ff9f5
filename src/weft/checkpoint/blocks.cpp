#include "weft/checkpoint/blocks.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace weft {
namespace {

// Files hold float32, whatever the buffer's type.
void read_floats(const Buffer& buffer, int device, int64_t offset, std::span<std::byte> floats) {
  if (buffer.type().dtype == DType::kFloat32) return buffer.read(device, offset, floats);
  std::vector<std::byte> halves(floats.size() / 2);
  buffer.read(device, offset / 2, halves);
  std::vector<float> wide(floats.size() / sizeof(float));
  widen(buffer.type().dtype, halves.data(), wide);
  std::memcpy(floats.data(), wide.data(), floats.size());
}

void write_floats(Buffer& buffer, int device, int64_t offset, std::span<const std::byte> floats) {
  if (buffer.type().dtype == DType::kFloat32) return buffer.write(device, offset, floats);
  std::vector<uint16_t> halves(floats.size() / sizeof(float));
  for (size_t i = 0; i < halves.size(); ++i) {
    float value = 0;
    std::memcpy(&value, &floats[i * sizeof value], sizeof value);
    halves[i] = float_to_bfloat16(value);
  }
  buffer.write(device, offset / 2, std::as_bytes(std::span(halves)));
}

}  // namespace

void widen(DType dtype, const std::byte* bytes, std::span<float> values) {
  if (dtype == DType::kFloat32) {
    std::memmove(values.data(), bytes, values.size_bytes());
    return;
  }
  if (size_of(dtype) == 1) {
    static const std::array<float, 256> kFloat8 = [] {
      std::array<float, 256> table;
      for (size_t bits = 0; bits < table.size(); ++bits) table[bits] = float8_to_float(bits);
      return table;
    }();
    for (float& value : values) {
      const auto bits = static_cast<uint8_t>(*bytes++);
      value = dtype == DType::kFloat8 ? kFloat8[bits] : static_cast<float>(bits);
    }
    return;
  }
  for (float& value : values) {
    uint16_t bits = 0;
    std::memcpy(&bits, std::exchange(bytes, bytes + sizeof bits), sizeof bits);
    value = dtype == DType::kBFloat16 ? bfloat16_to_float(bits) : float16_to_float(bits);
  }
}

void for_each_common_run(const Box& a, const Box& b,
                         FunctionRef<void(int64_t, int64_t, int64_t)> visit) {
  constexpr int64_t kBytes = size_of(DType::kFloat32);
  const Box common = a & b;
  const int rank = static_cast<int>(common.shape.size());
  int64_t run = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    run *= common.shape[axis];
    if (common.shape[axis] != a.shape[axis] || common.shape[axis] != b.shape[axis]) break;
  }
  const auto offset_in = [&](const Box& box, int64_t element) {
    int64_t offset = 0;
    int64_t stride = kBytes;
    for (int axis = rank - 1; axis >= 0; --axis) {
      offset += (common.origin[axis] + element % common.shape[axis] - box.origin[axis]) * stride;
      element /= common.shape[axis];
      stride *= box.shape[axis];
    }
    return offset;
  };
  for (int64_t element = 0; element < common.elements(); element += run)
    visit(offset_in(a, element), offset_in(b, element), run * kBytes);
}

void for_each_slice(const Box& box, size_t axis, int64_t bytes,
                    FunctionRef<void(const Box&)> visit) {
  if (box.elements() == 0) return;
  if (box.shape.empty()) return visit(box);
  const int64_t each = box.elements() / box.shape[axis] * size_of(DType::kFloat32);
  const int64_t step = std::max<int64_t>(1, bytes / each);
  Box slice = box;
  for (int64_t first = 0; first < box.shape[axis]; first += step) {
    slice.origin[axis] = box.origin[axis] + first;
    slice.shape[axis] = std::min(step, box.shape[axis] - first);
    visit(slice);
  }
}

std::vector<int64_t> indices_in_whole(const Box& piece, const Box& whole, size_t first,
                                      size_t end) {
  std::vector<int64_t> indices = {0};
  for (size_t axis = first; axis < end; ++axis) {
    std::vector<int64_t> longer;
    for (const int64_t outer : indices) {
      for (int64_t at = piece.origin[axis]; at < piece.origin[axis] + piece.shape[axis]; ++at)
        longer.push_back(outer < 0 || at >= whole.shape[axis] ? -1
                                                              : outer * whole.shape[axis] + at);
    }
    indices = std::move(longer);
  }
  return indices;
}

void read_overlap(const Buffer& buffer, const Piece& piece, const Box& block,
                  std::span<std::byte> bytes) {
  for_each_common_run(piece.box, block, [&](int64_t in_piece, int64_t in_block, int64_t length) {
    read_floats(buffer, piece.device, piece.offset + in_piece, bytes.subspan(in_block, length));
  });
}

void copy_overlap(const Box& from, std::span<const float> source, const Box& to,
                  std::span<float> values) {
  for_each_common_run(from, to, [&](int64_t at, int64_t place, int64_t bytes) {
    std::memcpy(&values[place / sizeof(float)], &source[at / sizeof(float)], bytes);
  });
}

void write_overlap(Buffer& buffer, const Piece& piece, const Box& block,
                   std::span<const std::byte> bytes) {
  for_each_common_run(piece.box, block, [&](int64_t in_piece, int64_t in_block, int64_t length) {
    write_floats(buffer, piece.device, piece.offset + in_piece, bytes.subspan(in_block, length));
  });
}

}  // namespace weft
