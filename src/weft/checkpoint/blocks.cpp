#include "weft/checkpoint/blocks.h"

#include "weft/base/function_ref.h"

namespace weft {
namespace {

// Gives each run's byte offsets in `a` and in `b`, and its length.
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

}  // namespace

void read_overlap(const Buffer& buffer, const Piece& piece, const Box& block,
                  std::span<std::byte> bytes) {
  for_each_common_run(piece.box, block, [&](int64_t in_piece, int64_t in_block, int64_t length) {
    buffer.read(piece.device, piece.offset + in_piece, bytes.subspan(in_block, length));
  });
}

void write_overlap(Buffer& buffer, const Piece& piece, const Box& block,
                   std::span<const std::byte> bytes) {
  for_each_common_run(piece.box, block, [&](int64_t in_piece, int64_t in_block, int64_t length) {
    buffer.write(piece.device, piece.offset + in_piece, bytes.subspan(in_block, length));
  });
}

}  // namespace weft
