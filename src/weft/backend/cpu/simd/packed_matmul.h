#pragma once

#include <cstddef>
#include <cstdint>

#include "weft/backend/cpu/bfloat16.h"
#include "weft/base/dtype.h"

namespace weft::cpu {

class WorkStealing;

// A block of the right matrix is packed to stay in the second cache, while a few rows of the left
// one at a time pass by it in the first.
inline constexpr int64_t kMostPackedDepth = 512;
inline constexpr int64_t kPackedColumns = 192;
inline constexpr int64_t kMostPackedColumns = 256;  // Where that cache has more than 1 MiB.
// Of a left matrix that is transposed, and so is packed too.
inline constexpr int64_t kPackedRows = 2048;
inline constexpr int64_t kPackingFloats =
    kMostPackedDepth * (2 * kMostPackedColumns + kPackedRows + 16);

// Rows of a matrix, `stride` elements apart; or if `transposed`, its columns.
struct MatrixView {
  const void* data;
  int64_t stride;
  bool transposed;
  DType dtype = DType::kFloat32;

  template <typename T>
  const T* as() const {
    return static_cast<const T*>(data);
  }
  MatrixView from(int64_t row, int64_t column) const {
    const int64_t offset = transposed ? column * stride + row : row * stride + column;
    return {as<std::byte>() + offset * size_of(dtype), stride, transposed, dtype};
  }
};

// out[rows, columns] = or += a[rows, depth] b[depth, columns]. An element's sum has one order,
// wherever it lies and however a matmul is cut up.
struct PackedMatmul {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  MatrixView a;
  MatrixView b;
  float* out;
  int64_t out_stride;
  bool adds;
  int64_t block_columns = kPackedColumns;
  WorkStealing* stealing = nullptr;  // If other threads may take over some rows.
  int64_t first_block = 0;           // Of the right matrix. Another thread did those before it.
  // If the result is bfloat16. `out` then has room for its partial sums, if the kernel needs any.
  BFloat16* rounded = nullptr;
  int64_t rounded_stride = 0;
};

}  // namespace weft::cpu
