// Matmuls that fit the first cache, with the sums held in registers.
namespace weft::cpu::HWY_NAMESPACE {

// As many sums as leave registers for the operands: 24 of 32, or 12 of 16.
inline constexpr int kTileRows = 6;
inline constexpr int kTileVectors = HWY_ARCH_ARM_A64 || kLanes == 16 ? 4 : 2;

// out[rows, columns] = or += a[rows, depth] b[depth, columns]. Columns fill whole vectors.
struct TileMatmul {
  const float* a;
  int64_t a_row_step;
  int64_t a_depth_step;
  const float* b;
  int64_t b_stride;
  float* out;
  int64_t out_stride;
  int64_t depth;
  bool adds;
};

struct FloatMultiplyAdd {
  HWY_INLINE static Vec apply(Vec a, Vec b, Vec sum) { return hn::MulAdd(a, b, sum); }
};

template <typename MultiplyAdd, int kRows, int kVectors>
HWY_INLINE void multiply_registers(const TileMatmul& product, int64_t row, int64_t column) {
  const int64_t out_stride = product.out_stride;
  float* out = product.out + row * out_stride + column;
  Vec sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) sums[r][v] = splat(0);
  }
  const float* a = product.a + row * product.a_row_step;
  const float* b = product.b + column;
#pragma GCC unroll 4
  for (int64_t k = 0; k < product.depth; ++k, a += product.a_depth_step, b += product.b_stride) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const Vec factor = splat(a[r * product.a_row_step]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v)
        sums[r][v] = MultiplyAdd::apply(factor, load(b + v * kLanes), sums[r][v]);
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      float* to = out + r * out_stride + v * kLanes;
      store(product.adds ? sums[r][v] + load(to) : sums[r][v], to);
    }
  }
}

template <typename MultiplyAdd, int kVectors>
HWY_NOINLINE void multiply_columns(const TileMatmul product, int64_t rows, int64_t column) {
  int64_t row = 0;
  for (; row + kTileRows <= rows; row += kTileRows) {
    multiply_registers<MultiplyAdd, kTileRows, kVectors>(product, row, column);
  }
  for (; row + 4 <= rows; row += 4)
    multiply_registers<MultiplyAdd, 4, kVectors>(product, row, column);
  for (; row + 2 <= rows; row += 2)
    multiply_registers<MultiplyAdd, 2, kVectors>(product, row, column);
  if (row < rows) multiply_registers<MultiplyAdd, 1, kVectors>(product, row, column);
}

template <typename MultiplyAdd = FloatMultiplyAdd>
void multiply_tiles(const TileMatmul& product, int64_t rows, int64_t columns) {
  int64_t column = 0;
  for (; column + kTileVectors * kLanes <= columns; column += kTileVectors * kLanes) {
    multiply_columns<MultiplyAdd, kTileVectors>(product, rows, column);
  }
  for (; column + 2 * kLanes <= columns; column += 2 * kLanes)
    multiply_columns<MultiplyAdd, 2>(product, rows, column);
  if (column < columns) multiply_columns<MultiplyAdd, 1>(product, rows, column);
}

}  // namespace weft::cpu::HWY_NAMESPACE
