// Large matmuls, on one thread. While it multiplies, it fetches what comes next.
namespace weft::cpu::HWY_NAMESPACE {

inline constexpr int64_t kPanel = kTileVectors * kLanes;  // Columns.
inline constexpr int64_t kLine = 16;                      // The floats in a cache line.

// Processors with the widest vectors have twice the second cache.
inline constexpr int64_t kPackedDepth = kMostPackedDepth / (kLanes == kWidestVector ? 1 : 2);

HWY_INLINE void fetch_soon(const float* line) { __builtin_prefetch(line, 0, 2); }

// Into panels of [depth, kPanel]. The last may end in zeros.
inline void pack_columns(const MatrixView b, int64_t depth, int64_t columns, float* packed) {
  const int64_t whole = columns / kPanel * kPanel;
  if (whole < columns) std::fill_n(packed + whole * depth, kPanel * depth, 0.0F);
  if (b.transposed) {
    for (int64_t column = 0; column < columns; column += kPanel) {
      transpose(b.as<float>() + column * b.stride, b.stride, std::min(kPanel, columns - column),
                depth, packed + column * depth, kPanel);
    }
    return;
  }
  constexpr int64_t kAtOnce = kLanes == kWidestVector ? 16 : 4;
  for (int64_t first = 0; first < depth; first += kAtOnce) {
    const int64_t end = std::min(depth, first + kAtOnce);
    for (int64_t column = 0; column < whole; column += kPanel) {
      for (int64_t k = first; k < end; ++k)
        std::memcpy(packed + column * depth + k * kPanel, b.as<float>() + k * b.stride + column,
                    kPanel * sizeof(float));
    }
    for (int64_t k = first; whole < columns && k < end; ++k)
      std::copy_n(b.as<float>() + k * b.stride + whole, columns - whole,
                  packed + whole * depth + k * kPanel);
  }
}

// A transposed matrix, into panels of [depth, kTileRows].
inline void pack_rows(const MatrixView a, int64_t rows, int64_t depth, float* packed) {
  constexpr int64_t kAtOnce = 8;
  for (int64_t first = 0; first < depth; first += kAtOnce) {
    const int64_t end = std::min(depth, first + kAtOnce);
    for (int64_t row = 0; row < rows; row += kTileRows) {
      const bool starts_line = row % kLine < kTileRows;
      for (int64_t k = first; k < end; ++k) {
        const float* from = a.as<float>() + k * a.stride + row;
        float* to = packed + row * depth + k * kTileRows;
        if (starts_line) fetch_soon(from + kAtOnce * a.stride);
        row + kTileRows <= rows ? std::memcpy(to, from, kTileRows * sizeof(float))
                                : std::memcpy(to, from, (rows - row) * sizeof(float));
      }
    }
  }
}

// A few rows against a packed block.
struct Sweep {
  const float* a;
  int64_t a_stride;  // Unless they are packed.
  const float* b;
  int64_t depth;
  int64_t columns;
  float* out;
  int64_t out_stride;
  bool adds;
  // The panels fetch runs of memory: first the next rows, and then these.
  const float* later;
  int64_t later_stride;
};

template <int kRows, int kVectors>
HWY_INLINE void write_sums(const Vec (&sums)[kRows][kVectors], const Sweep& sweep, int64_t column) {
  for (int r = 0; r < kRows; ++r) {
    for (int v = 0; v < kVectors; ++v) {
      float* to = sweep.out + r * sweep.out_stride + column + v * kLanes;
      store(sweep.adds ? sums[r][v] + load(to) : sums[r][v], to);
    }
  }
}

// That a whole panel fetches. A narrower one may be its sweep's only one, and fetches all the rows.
inline constexpr int kRunsInPanel = kPanel <= kLine ? 1 : 2;

template <int kRows, int kVectors, bool kIsPacked>
HWY_NOINLINE void sweep_panels(const Sweep sweep) {
  constexpr int kRuns = kVectors == kTileVectors ? kRunsInPanel : kTileRows;
  const int64_t row_step = kIsPacked ? 1 : sweep.a_stride;
  for (int64_t panel = 0; panel * kPanel < sweep.columns; ++panel) {
    const int64_t run = panel * kRuns;
    const int64_t run_stride = run >= kTileRows ? sweep.later_stride
                               : kIsPacked      ? sweep.depth
                                                : row_step;
    const float* upcoming = run >= kTileRows ? sweep.later + (run - kTileRows) * run_stride
                                             : sweep.a + (kTileRows + run) * run_stride;
    const float* a = sweep.a;
    const float* b = sweep.b + panel * kPanel * sweep.depth;
    Vec sums[kRows][kVectors];
    for (int r = 0; r < kRows; ++r) {
      for (Vec& sum : sums[r]) sum = splat(0);
    }
    const auto step = [&]() HWY_ATTR {
      for (int r = 0; r < kRows; ++r) {
        const Vec factor = splat(a[r * row_step]);
        for (int v = 0; v < kVectors; ++v)
          sums[r][v] = hn::MulAdd(factor, load(b + v * kLanes), sums[r][v]);
      }
      a += kIsPacked ? kTileRows : 1;
      b += kPanel;
    };
    int64_t k = 0;
    for (; k + kLine <= sweep.depth; k += kLine) {
      for (int i = 0; i < kRuns; ++i) fetch_soon(upcoming + i * run_stride + k);
      // A row of the result at a time: all at once, they would hold up the panel's own loads.
      for (int64_t at = 0; k < kRows * kLine && at < kVectors * kLanes; at += kLine)
        fetch_soon(sweep.out + k / kLine * sweep.out_stride + panel * kPanel + at);
#pragma GCC unroll 4
      for (int i = 0; i < kLine; ++i) step();
    }
    for (; k < sweep.depth; ++k) step();
    write_sums(sums, sweep, panel * kPanel);
  }
}

template <int kVectors, bool kIsPacked>
void sweep_rows(Sweep sweep, int64_t rows) {
  if (rows == kTileRows) return sweep_panels<kTileRows, kVectors, kIsPacked>(sweep);
  for (int64_t done = 0; done < rows; done += 2) {
    done + 1 < rows ? sweep_panels<2, kVectors, kIsPacked>(sweep)
                    : sweep_panels<1, kVectors, kIsPacked>(sweep);
    sweep.a += 2 * (kIsPacked ? 1 : sweep.a_stride);
    sweep.out += 2 * sweep.out_stride;
  }
}

// Columns that do not fill a panel go by way of a tile.
template <bool kIsPacked>
void sweep_any(Sweep sweep, int64_t rows) {
  const int64_t rest = sweep.columns % kPanel;
  sweep.columns -= rest;
  sweep_rows<kTileVectors, kIsPacked>(sweep, rows);
  if (rest == 0) return;
  const auto run = rest <= kLanes       ? sweep_rows<1, kIsPacked>
                   : rest <= 2 * kLanes ? sweep_rows<2, kIsPacked>
                                        : sweep_rows<kTileVectors, kIsPacked>;
  std::array<float, kTileRows * kPanel> tile;
  run({sweep.a, sweep.a_stride, sweep.b + sweep.columns * sweep.depth, sweep.depth, kPanel,
       tile.data(), kPanel, false},
      rows);
  for (int64_t row = 0; row < rows; ++row) {
    float* to = sweep.out + row * sweep.out_stride + sweep.columns;
    for_vectors(rest, [&](auto v) HWY_ATTR {
      const Vec sums = load(&tile[row * kPanel + v.at]);
      v.write(sweep.adds ? sums + v.read(to) : sums, to);
    });
  }
}

inline PackedMatmul rows_of(PackedMatmul product, int64_t first, int64_t end) {
  product.rows = end - first;
  product.a = product.a.from(first, 0);
  if (product.out != nullptr) product.out += first * product.out_stride;
  if (product.rounded != nullptr) product.rounded += first * product.rounded_stride;
  return product;
}

// Gives an idle thread the last rows, from `block` on, and returns how many rows are kept. Those
// before `row` have passed that block, and stay.
inline int64_t hand_over(const PackedMatmul& product, int64_t block, bool is_last, int64_t row) {
  constexpr int64_t kLeastRows = 48;  // Fewer would not repay packing the blocks again.
  const int64_t middle = is_last ? (row + product.rows) / 2 : product.rows / 2;
  const int64_t kept = round_up(middle, kTileRows);
  if (kept <= row || product.rows - kept < kLeastRows) return product.rows;
  PackedMatmul rest = rows_of(product, kept, product.rows);
  rest.first_block = block;
  return product.stealing->offer(rest) ? kept : product.rows;
}

// For at most kPackedRows rows of a transposed left matrix.
inline void multiply_rows(PackedMatmul product, float* packing) {
  const int64_t width = product.block_columns;
  const int64_t runs_in_sweep = std::max<int64_t>(1, width / kPanel * kRunsInPanel - kTileRows);
  float* const packed_rows = packing + kPackedDepth * width;
  const bool is_packed = product.a.transposed;
  const int64_t across = ceil_div(product.columns, width);
  const int64_t blocks = across * ceil_div(product.depth, kPackedDepth);
  const auto depth_at = [&](int64_t block) { return block / across * kPackedDepth; };
  const auto column_at = [&](int64_t block) { return block % across * width; };
  for (int64_t block = product.first_block; block < blocks; ++block) {
    const int64_t k = depth_at(block);
    const int64_t column = column_at(block);
    const int64_t depth = std::min(kPackedDepth, product.depth - k);
    const int64_t columns = std::min(width, product.columns - column);
    if (is_packed && (column == 0 || block == product.first_block))
      pack_rows(product.a.from(0, k), product.rows, depth, packed_rows);
    pack_columns(product.b.from(k, column), depth, columns, packing);

    // The last sweeps fetch the next block.
    const bool is_last = block + 1 == blocks;
    const MatrixView next = product.b.from(depth_at(block + 1), column_at(block + 1));
    const int64_t runs = is_last ? 0 : next.transposed ? width : kPackedDepth;
    const int64_t first_fetch =
        std::max<int64_t>(0, ceil_div(product.rows, kTileRows) - ceil_div(runs, runs_in_sweep));
    for (int64_t row = 0; row < product.rows; row += kTileRows) {
      if (product.stealing != nullptr && product.stealing->is_wanted())
        product.rows = hand_over(product, block, is_last, row);
      const int64_t rows = std::min<int64_t>(kTileRows, product.rows - row);
      const int64_t fetched = (row / kTileRows - first_fetch) * runs_in_sweep;
      const Sweep sweep = {
          .a = is_packed ? packed_rows + row * depth : product.a.from(row, k).as<float>(),
          .a_stride = product.a.stride,
          .b = packing,
          .depth = depth,
          .columns = columns,
          .out = product.out + row * product.out_stride + column,
          .out_stride = product.out_stride,
          .adds = product.adds || k > 0,
          .later = fetched >= 0 ? next.as<float>() + fetched * next.stride : packing,
          .later_stride = fetched >= 0 ? next.stride : 0};
      is_packed ? sweep_any<true>(sweep, rows) : sweep_any<false>(sweep, rows);
    }
  }
}

inline void multiply_packed(const PackedMatmul& product, float* packing) {
  const int64_t most = ceil_div(product.rows, ceil_div(product.rows, kPackedRows));
  for (int64_t row = 0; row < product.rows; row += most)
    multiply_rows(rows_of(product, row, std::min(row + most, product.rows)), packing);
}

}  // namespace weft::cpu::HWY_NAMESPACE
