// Large matmuls of bfloat16 pairs, on one thread. As in float32, a block of the right matrix is
// packed to stay in the second cache, and the next one is packed meanwhile.
namespace weft::cpu::HWY_NAMESPACE {

// Into the first cache: Zen 5 passes over many of the hints that name the second.
HWY_INLINE void fetch_now(const void* line) { __builtin_prefetch(line); }

// Fetches the rows of a block, a few cache lines at a time.
struct Lookahead {
  // Of `rows` runs of `length` elements, in so many turns.
  static Lookahead of(const MatrixView& from, int64_t rows, int64_t length, int64_t turns) {
    const int64_t bytes = size_of(from.dtype);
    return {from.as<std::byte>(), length * bytes, from.stride * bytes, 0,
            ceil_div(rows * ceil_div(length * bytes, kLineBytes), turns)};
  }

  HWY_INLINE void advance() {
    for (int64_t i = 0; i < pace; ++i) {
      fetch_now(row + offset);
      offset += kLineBytes;
      const bool ends = offset >= row_bytes;
      row += ends ? stride : 0;
      offset = ends ? 0 : offset;
    }
  }

  static constexpr int64_t kLineBytes = 64;

  const std::byte* row = nullptr;
  int64_t row_bytes = 0;
  int64_t stride = 0;
  int64_t offset = 0;
  int64_t pace = 0;
};

// The left matrix, in pairs. A group has kTileRows rows, and a line has kLine pairs of one row.
struct PairedRows {
  const float* data;
  int64_t row_step;
  int64_t line_step;
  int64_t group_step;
};

// Where the sums of a few rows go. Only the last block of the depth rounds them.
struct SumsTarget {
  template <typename Reach>
  HWY_INLINE Vec total(Vec sums, int64_t row, Reach v) const {
    if (adds_wide) sums += v.read(wide + row * wide_stride);
    if (adds_narrow) sums += v.read(narrow + row * narrow_stride);
    return sums;
  }

  float* wide;
  int64_t wide_stride;
  bool adds_wide;
  BFloat16* narrow;  // If it is null, they go to `wide`.
  int64_t narrow_stride;
  bool adds_narrow;
};

// A group of rows against a packed block.
struct PairedSweep {
  PairedRows a;
  const float* b;
  int64_t pairs;
  int64_t columns;
  SumsTarget to;
  Lookahead* next_block;
};

template <int kRows, int kVectors>
HWY_INLINE void write_panel(const Vec (&sums)[kRows][kVectors], const SumsTarget to,
                            int64_t column) {
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    Vec totals[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v)
      totals[v] = to.total(sums[r][v], r, WholeVector{column + v * kLanes});
    if (to.narrow == nullptr) {
      for (int v = 0; v < kVectors; ++v)
        store(totals[v], to.wide + r * to.wide_stride + column + v * kLanes);
      continue;
    }
    for (int v = 0; v + 1 < kVectors; v += 2) {
      store_pairs(rounded(totals[v], totals[v + 1]),
                  to.narrow + r * to.narrow_stride + column + v * kLanes);
    }
  }
}

template <int kRows>
HWY_INLINE void fetch_target(const SumsTarget& to, int64_t row, int64_t column) {
  if (row >= kRows) return;
  for (int64_t at = 0; to.narrow != nullptr && at < kPanel; at += 2 * kLine)
    fetch_now(to.narrow + row * to.narrow_stride + column + at);
  for (int64_t at = 0; (to.narrow == nullptr || to.adds_wide) && at < kPanel; at += kLine)
    fetch_now(to.wide + row * to.wide_stride + column + at);
}

// Its columns fill whole panels.
template <int kRows, int kVectors>
HWY_NOINLINE void sweep_pairs(const PairedSweep& sweep) {
  const int64_t row_step = sweep.a.row_step;
  Lookahead ahead = *sweep.next_block;
  const float* b = sweep.b;
  for (int64_t column = 0; column < sweep.columns; column += kPanel) {
    Vec sums[kRows][kVectors];
    for (int r = 0; r < kRows; ++r) {
      for (Vec& sum : sums[r]) sum = splat(0);
    }
    const auto step = [&](const float* a) HWY_ATTR {
      Vec right[kVectors];
      for (int v = 0; v < kVectors; ++v) right[v] = load(b + v * kLanes);
      for (int r = 0; r < kRows; ++r) {
        const Vec left = splat(a[r * row_step]);
        for (int v = 0; v < kVectors; ++v)
          sums[r][v] = PairedMultiplyAdd::apply(left, right[v], sums[r][v]);
      }
      b += kPanel;
    };
    const float* a = sweep.a.data;
    for (int64_t line = 0; line < sweep.pairs / kLine; ++line, a += sweep.a.line_step) {
      for (int r = 0; column == 0 && r < kRows; ++r)
        fetch_now(a + sweep.a.group_step + r * row_step);
      fetch_target<kRows>(sweep.to, line, column);
      ahead.advance();
#pragma GCC unroll 4
      for (int i = 0; i < kLine; ++i) step(a + i);
    }
    for (int64_t i = 0; i < sweep.pairs % kLine; ++i) step(a + i);
    write_panel(sums, sweep.to, column);
  }
  *sweep.next_block = ahead;
}

template <int kVectors>
void sweep_pair_rows(PairedSweep sweep, int64_t rows) {
  if (rows == kTileRows) return sweep_pairs<kTileRows, kVectors>(sweep);
  while (rows > 0) {
    const int64_t taken = std::bit_floor(static_cast<uint64_t>(rows));
    (taken == 4   ? sweep_pairs<4, kVectors>
     : taken == 2 ? sweep_pairs<2, kVectors>
                  : sweep_pairs<1, kVectors>)(sweep);
    rows -= taken;
    sweep.a.data += taken * sweep.a.row_step;
    if (sweep.to.wide != nullptr) sweep.to.wide += taken * sweep.to.wide_stride;
    if (sweep.to.narrow != nullptr) sweep.to.narrow += taken * sweep.to.narrow_stride;
  }
}

// Columns that do not fill a panel go by way of a tile.
inline void sweep_any_pairs(PairedSweep sweep, int64_t rows) {
  const int64_t rest = sweep.columns % kPanel;
  const int64_t whole = sweep.columns -= rest;
  if (whole > 0) sweep_pair_rows<kTileVectors>(sweep, rows);
  if (rest == 0) return;
  std::array<float, kTileRows * kPanel> tile;
  (rest <= kLanes       ? sweep_pair_rows<1>
   : rest <= 2 * kLanes ? sweep_pair_rows<2>
   : rest <= 3 * kLanes ? sweep_pair_rows<3>
                        : sweep_pair_rows<kTileVectors>)({sweep.a,
                                                          sweep.b + whole * sweep.pairs,
                                                          sweep.pairs,
                                                          kPanel,
                                                          {tile.data(), kPanel},
                                                          sweep.next_block},
                                                         rows);
  const SumsTarget& to = sweep.to;
  for (int64_t row = 0; row < rows; ++row) {
    for_vectors(rest, [&](auto v) HWY_ATTR {
      const Vec sums = load(&tile[row * kPanel + v.at]);
      v.at += whole;
      const Vec total = to.total(sums, row, v);
      to.narrow != nullptr ? v.write(total, to.narrow + row * to.narrow_stride)
                           : v.write(total, to.wide + row * to.wide_stride);
    });
  }
}

// Into panels of [pairs, kPanel], which lie `panel_floats` apart.
template <typename T>
void pack_paired_columns(const MatrixView b, int64_t depth, int64_t columns, float* packed,
                         int64_t panel_floats) {
  const int64_t at_once = b.transposed ? depth : 16;
  for (int64_t k = 0; k < depth; k += at_once) {
    for (int64_t column = 0; column < columns; column += kPanel) {
      const T* from = b.from(k, column).as<T>();
      const int64_t count = std::min(kPanel, columns - column);
      float* to = packed + column / kPanel * panel_floats + k / 2 * kPanel;
      b.transposed ? pair_columns(from, b.stride, count, depth, to, kPanel)
                   : pair_rows(from, b.stride, std::min(at_once, depth - k), count, to, kPanel);
    }
  }
}

// Into groups of [lines, kTileRows, kLine].
template <typename T>
PairedRows pack_paired_rows(const MatrixView a, int64_t rows, int64_t depth, float* packed) {
  const PairedRows layout = {packed, kLine, kTileRows * kLine,
                             ceil_div(depth, kPairedLanes) * kTileRows * kLine};
  const auto line_at = [&](int64_t row, int64_t k) {
    return packed + row / kTileRows * layout.group_step + k / kPairedLanes * layout.line_step +
           row % kTileRows * kLine;
  };
  for (int64_t row = 0; !a.transposed && row < rows; ++row) {
    for (int64_t k = 0; k < depth; k += kPairedLanes)
      store_pairs(load_pairs(a.as<T>() + row * a.stride + k, first_lanes(depth - k)),
                  line_at(row, k));
  }
  for (int64_t k = 0; a.transposed && k < depth; k += kPairedLanes) {
    Lookahead ahead =
        Lookahead::of(a.from(0, k + kPairedLanes), kPairedLanes, rows, ceil_div(rows, kLanes));
    for (int64_t row = 0; row < rows; row += kLanes) {
      const T* from = a.as<T>() + k * a.stride + row;
      ahead.advance();
      __m512i square[kLanes];
      load_columns(from, a.stride, depth - k, rows - row, square);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        if (row + i < rows) store_pairs(square[i], line_at(row + i, k));
      }
    }
  }
  return layout;
}

// How the right matrix is cut. The depth's cuts, and so a sum's order, depend on nothing else.
struct PairedBlocks {
  explicit PairedBlocks(const PackedMatmul& product) {
    const auto even_share = [](int64_t size, int64_t most, int64_t unit) {
      return round_up(ceil_div(size, ceil_div(size, most)), unit);
    };
    depth =
        even_share(product.depth,
                   product.depth <= kWholePairedDepth ? kWholePairedDepth : 2 * kMostPackedDepth,
                   kPairedLanes);
    const int64_t fitting = 2 * kMostPackedDepth * product.block_columns / depth / kPanel * kPanel;
    columns = even_share(product.columns, std::clamp(fitting, 2 * kPanel, 6 * kPanel), kPanel);
    across = ceil_div(product.columns, columns);
    count = across * ceil_div(product.depth, depth);
  }

  int64_t depth_at(int64_t block) const { return block / across * depth; }
  int64_t column_at(int64_t block) const { return block % across * columns; }

  int64_t depth;
  int64_t columns;
  int64_t across;
  int64_t count;
};

// Packs a block of the right matrix in slices, each soon after a sweep of the block before has
// fetched it. Fetched whole, its rows would collide in the cache.
class BlockPacker {
 public:
  // `sweeps` is how many there will be to fetch it.
  BlockPacker(const PackedMatmul& product, const PairedBlocks& blocks, int64_t block,
              int64_t sweeps, float* packing)
      : from_(product.b.from(blocks.depth_at(block), blocks.column_at(block))),
        depth_(std::min(blocks.depth, product.depth - blocks.depth_at(block))),
        columns_(std::min(blocks.columns, product.columns - blocks.column_at(block))),
        packed_(packing + block % 2 * kMostPackedDepth * kMostPackedColumns) {
    across_ = from_.transposed ? ceil_div(columns_, kLanes) : 1;
    slice_columns_ = from_.transposed ? kLanes : columns_;
    slice_depth_ = round_up(ceil_div(depth_, std::max<int64_t>(1, sweeps / across_)),
                            from_.transposed ? kPairedLanes : 2);
    slices_ = across_ * ceil_div(depth_, slice_depth_);
  }

  int64_t slices() const { return slices_; }

  // Before a sweep. Returns what that should fetch, in so many turns.
  Lookahead advance(int64_t turns) {
    if (packed_slices_ + 1 < fetched_slices_) pack_slice();
    if (fetched_slices_ >= slices_) return {};
    const int64_t slice = fetched_slices_++;
    const MatrixView from = from_.from(depth_at(slice), column_at(slice));
    return from.transposed ? Lookahead::of(from, slice_columns_, slice_depth_, turns)
                           : Lookahead::of(from, slice_depth_, slice_columns_, turns);
  }

  const float* finish() {
    while (fetched_slices_ < slices_) advance(1).advance();
    while (packed_slices_ < slices_) pack_slice();
    return packed_;
  }

 private:
  int64_t depth_at(int64_t slice) const { return slice % (slices_ / across_) * slice_depth_; }
  int64_t column_at(int64_t slice) const { return slice / (slices_ / across_) * slice_columns_; }

  void pack_slice() {
    const int64_t k = depth_at(packed_slices_);
    const int64_t column = column_at(packed_slices_++);
    const int64_t panel_floats = ceil_div(depth_, 2) * kPanel;
    (from_.dtype == DType::kFloat32
         ? pack_paired_columns<float>
         : pack_paired_columns<BFloat16>)(from_.from(k, column), std::min(slice_depth_, depth_ - k),
                                          std::min(slice_columns_, columns_ - column),
                                          packed_ + column / kPanel * panel_floats +
                                              k / 2 * kPanel + column % kPanel,
                                          panel_floats);
  }

  MatrixView from_;
  int64_t depth_;
  int64_t columns_;
  float* packed_;
  int64_t across_;
  int64_t slice_depth_;
  int64_t slice_columns_;
  int64_t slices_;
  int64_t fetched_slices_ = 0;
  int64_t packed_slices_ = 0;
};

inline SumsTarget target_of(const PackedMatmul& product, int64_t row, int64_t column, bool is_first,
                            bool is_last) {
  const bool rounds = product.rounded != nullptr;
  return {product.out == nullptr ? nullptr : product.out + row * product.out_stride + column,
          product.out_stride,
          !is_first || (product.adds && !rounds),
          rounds && is_last ? product.rounded + row * product.rounded_stride + column : nullptr,
          product.rounded_stride,
          rounds && is_last && product.adds};
}

inline bool is_in_pairs(const MatrixView& a, int64_t depth) {
  return a.dtype == DType::kBFloat16 && !a.transposed && depth % 2 == 0 && a.stride % 2 == 0;
}

inline void multiply_paired_rows(PackedMatmul product, const PairedBlocks& blocks, float* packing) {
  const auto pack_left =
      product.a.dtype == DType::kFloat32 ? pack_paired_rows<float> : pack_paired_rows<BFloat16>;
  constexpr int64_t kMostSlices = 64;
  BlockPacker packer(product, blocks, product.first_block, kMostSlices, packing);
  PairedRows left = {};
  for (int64_t block = product.first_block; block < blocks.count; ++block) {
    const int64_t k = blocks.depth_at(block);
    const int64_t column = blocks.column_at(block);
    const int64_t depth = std::min(blocks.depth, product.depth - k);
    const int64_t columns = std::min(blocks.columns, product.columns - column);
    const MatrixView a = product.a.from(0, k);
    if (is_in_pairs(a, product.depth)) {
      left = {a.as<float>(), a.stride / 2, kLine, kTileRows * a.stride / 2};
    } else if (column == 0 || block == product.first_block) {
      left = pack_left(a, product.rows, depth, packing + 2 * kMostPackedDepth * kMostPackedColumns);
    }
    const float* right = packer.finish();
    const bool is_last = block + 1 == blocks.count;
    const int64_t sweeps = std::clamp(product.rows / kTileRows - 1, kMostSlices / 2, kMostSlices);
    const int64_t turns = ceil_div(columns, kPanel) * ceil_div(depth, kPairedLanes);
    if (!is_last) packer = BlockPacker(product, blocks, block + 1, sweeps, packing);
    const int64_t first_fetch = product.rows - (is_last ? 0 : packer.slices() + 1) * kTileRows;
    for (int64_t row = 0; row < product.rows; row += kTileRows) {
      if (product.stealing != nullptr && product.stealing->is_wanted())
        product.rows = hand_over(product, block, is_last, row);
      Lookahead ahead = row >= first_fetch ? packer.advance(turns) : Lookahead();
      const PairedSweep sweep = {
          {left.data + row / kTileRows * left.group_step, left.row_step, left.line_step,
           left.group_step},
          right,
          ceil_div(depth, 2),
          columns,
          target_of(product, row, column, k == 0, k + depth == product.depth),
          &ahead};
      const int64_t rows = std::min<int64_t>(kTileRows, product.rows - row);
      rows == kTileRows&& columns % kPanel == 0 ? sweep_pairs<kTileRows, kTileVectors>(sweep)
                                                : sweep_any_pairs(sweep, rows);
    }
  }
}

inline void multiply_pairs(const PackedMatmul& product, float* packing) {
  const PairedBlocks blocks(product);
  const int64_t fitting =
      is_in_pairs(product.a, product.depth)
          ? product.rows
          : kPackedRows * std::min(blocks.depth, 2 * kMostPackedDepth) / blocks.depth;
  const int64_t most = ceil_div(product.rows, ceil_div(product.rows, fitting));
  for (int64_t row = 0; row < product.rows; row += most)
    multiply_paired_rows(rows_of(product, row, std::min(row + most, product.rows)), blocks,
                         packing);
}

}  // namespace weft::cpu::HWY_NAMESPACE
