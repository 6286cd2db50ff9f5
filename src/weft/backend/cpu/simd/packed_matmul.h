#pragma once

#include <cstdint>

namespace weft::cpu {

class WorkStealing;

// A block of the right matrix is packed to stay in the second cache, while a few rows of the left
// one at a time pass by it in the first.
inline constexpr int64_t kMostPackedDepth = 512;
inline constexpr int64_t kPackedColumns = 192;
inline constexpr int64_t kMostPackedColumns = 256;  // Where that cache has more than 1 MiB.
// Of a left matrix that is transposed, and so is packed too.
inline constexpr int64_t kPackedRows = 2048;
inline constexpr int64_t kPackingFloats = kMostPackedDepth * (kMostPackedColumns + kPackedRows + 8);

// Rows of a matrix, `stride` floats apart; or if `transposed`, its columns.
struct MatrixView {
  const float* data;
  int64_t stride;
  bool transposed;

  MatrixView from(int64_t row, int64_t column) const {
    return {data + (transposed ? column * stride + row : row * stride + column), stride,
            transposed};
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
};

}  // namespace weft::cpu
