// Matmuls in which each row of a batch has its own matrix, whose rows it picks from a table. They
// read those where they lie, and once for several tokens that pick the same.
#include <algorithm>
#include <tuple>

#include "weft/backend/cpu/lower.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/gathered.h"
#include "weft/base/arithmetic.h"
#include "weft/graph/ops.h"
#include "weft/graph/type_rules.h"

namespace weft::cpu {
namespace {

struct GatheredSizes {
  int64_t tokens() const { return batch * length; }
  int64_t picks() const { return sums_picks ? depth : columns; }
  int64_t width() const { return sums_picks ? columns : depth; }
  // The columns of one task.
  int64_t part() const { return round_up(rows_per_task(depth), sums_picks ? 64 : 4); }

  int64_t batch;
  int64_t length;
  int64_t depth;
  int64_t columns;
  int64_t rows;     // Of the table.
  bool sums_picks;  // Rather than the table's width.
};

// Sharding subtracts the first row of a device's part of the table, even where that is 0 times n.
Tensor without_zero_offset(const Tensor& picks) {
  if (!picks.node().applies(Fn::kSubtract)) return picks;
  Tensor offset = picks.node().inputs[1];
  while (offset.node().is<op::Broadcast>() || offset.node().applies(Fn::kMultiply))
    offset = offset.node().inputs[0];
  return is_zeros(offset) ? picks.node().inputs[0] : picks;
}

struct GatheredDot {
  // Nothing unless the node is such a matmul.
  static std::optional<GatheredDot> of(const Node& node) {
    const auto* product = node.as<op::Dot>();
    if (product == nullptr || node.inputs[0].dtype() != DType::kFloat32) return std::nullopt;
    const Tensor& x = node.inputs[0];
    const Tensor& right = node.inputs[1];
    const Tensor picked = is_widening(right.node()) ? right.node().inputs[0] : right;
    if (!picked.node().is<op::Gather>()) return std::nullopt;
    const Tensor& table = picked.node().inputs[0];
    const Tensor picks = without_zero_offset(picked.node().inputs[1]);
    const DotAxes axes(x.shape(), right.shape(), product->axes);
    const bool sums_picks = picks.shape() == axes.batch + axes.contracted;
    if (!without_aliases(table).node().is<op::Input>() || axes.batch.rank() == 0 ||
        x.shape() != axes.batch + axes.left + axes.contracted ||
        (!sums_picks && (picks.shape() != axes.batch + axes.right ||
                         right.shape() != picks.shape() + axes.contracted)))
      return std::nullopt;
    return GatheredDot{x,
                       table,
                       picks,
                       {axes.batch.elements(), axes.left.elements(), axes.contracted.elements(),
                        axes.right.elements(), table.shape()[0].size, sums_picks}};
  }

  Tensor x;
  Tensor table;
  Tensor picks;
  GatheredSizes sizes;
};

// The tokens that pick anything, sorted into tiles whose tokens pick the same.
class TokenTiles {
 public:
  static int64_t scratch_bytes(const GatheredSizes& sizes) {
    return round_up((2 * sizes.tokens() + 1) * int64_t{sizeof(Token)}, 64);
  }

  TokenTiles(const GatheredSizes& sizes, const int32_t* picks, std::byte* scratch)
      : picks_(picks),
        row_picks_(sizes.picks()),
        tokens_(reinterpret_cast<Token*>(scratch)),
        starts_(reinterpret_cast<int32_t*>(tokens_ + sizes.tokens())) {
    const auto is_in_table = [&](int32_t pick) { return pick >= 0 && pick < sizes.rows; };
    int32_t found = 0;
    for (int32_t row = 0; row < sizes.batch; ++row) {
      if (std::ranges::none_of(picks_of(row), is_in_table)) continue;
      for (int64_t i = 0; i < sizes.length; ++i)
        tokens_[found++] = {picks_of(row)[0], row, static_cast<int32_t>(row * sizes.length + i)};
    }
    has_all_ = found == sizes.tokens();
    if (!std::is_sorted(tokens_, tokens_ + found)) std::sort(tokens_, tokens_ + found);
    for (int32_t i = 0; i < found; ++i) {
      if (i == 0 || i - starts_[count_ - 1] == kGatheredTokens ||
          !std::ranges::equal(picks_of(tokens_[i - 1].row), picks_of(tokens_[i].row)))
        starts_[count_++] = i;
    }
    starts_[count_] = found;
  }

  int64_t count() const { return count_; }
  bool has_all_tokens() const { return has_all_; }

  template <typename T>
  GatheredTile<T> tile(int64_t index, const GatheredSizes& sizes, const float* x, const T* table,
                       float* out) const {
    const Token* first = tokens_ + starts_[index];
    GatheredTile<T> tile = {table,         sizes.rows,
                            sizes.width(), picks_of(first->row).data(),
                            row_picks_,    starts_[index + 1] - starts_[index]};
    for (int64_t i = 0; i < tile.tokens; ++i) {
      tile.x[i] = x + first[i].index * sizes.depth;
      tile.out[i] = out + first[i].index * sizes.columns;
    }
    return tile;
  }

 private:
  struct Token {
    int32_t first_pick;
    int32_t row;  // Of the batch.
    int32_t index;

    auto operator<=>(const Token&) const = default;
  };

  std::span<const int32_t> picks_of(int32_t row) const {
    return {picks_ + row * row_picks_, static_cast<size_t>(row_picks_)};
  }

  const int32_t* picks_;
  int64_t row_picks_;
  Token* tokens_;
  int32_t* starts_;  // Each tile's first token, and then the end.
  int64_t count_ = 0;
  bool has_all_ = false;
};

// Shares out the tiles' columns. It leaves the results of other tokens as they are.
template <typename T>
void multiply_tiles(const TokenTiles& tiles, const GatheredSizes& sizes, const float* x,
                    const T* table, float* out, bool adds) {
  const GatheredKernels<T>& kernels = gathered_simd<T>();
  const int64_t part = sizes.part();
  const int64_t parts = ceil_div(sizes.columns, part);
  parallel_stretches(tiles.count() * parts, [&](int64_t task, int /*worker*/) {
    GatheredTile<T> tile = tiles.tile(task / parts, sizes, x, table, out);
    tile.adds = adds;
    const int64_t first = task % parts * part;
    (sizes.sums_picks ? kernels.weighted_sums : kernels.inner_products)(
        tile, first, std::min(sizes.columns, first + part));
  });
}

// Where a tile's rows lie, if they lie together, as an adapter's do.
template <typename T>
std::span<const std::byte> stretch_of(const GatheredTile<T>& tile) {
  int64_t count = 0;
  while (count < tile.count && tile.row(count) != nullptr &&
         tile.picks[count] == tile.picks[0] + count)
    ++count;
  return std::as_bytes(std::span(tile.row(0), count * tile.width));
}

// Memory is fastest in order, and the processor would drop some of so many prefetches at once.
void read_through(std::span<const std::byte> stretch) {
  const volatile std::byte* bytes = stretch.data();
  for (size_t at = 0; at < stretch.size(); at += 64) std::ignore = std::byte{bytes[at]};
}

// y + x * down * up, from the operands y, x, down, up and the picks.
template <typename T>
class LowRankSum {
 public:
  LowRankSum(const GatheredSizes& down, const GatheredSizes& up) : down_(down), up_(up) {}

  Workspace scratch() const {
    return scratch_of(
        "the adapters' narrow activations",
        TokenTiles::scratch_bytes(down_) + down_.tokens() * down_.columns * kElementBytes);
  }

  void operator()(const Arguments& args) const {
    parallel_copy(args.out(0), args.in(0), up_.tokens() * up_.columns * kElementBytes);
    const TokenTiles tiles(down_, args.in<int32_t>(4), args.scratch_bytes);
    auto* narrow = reinterpret_cast<float*>(args.scratch_bytes + TokenTiles::scratch_bytes(down_));
    // Waking the threads twice pays only for a few large tiles.
    const bool is_large = down_.picks() * (down_.width() + up_.width()) > 8 * kTaskElements;
    if (is_large && tiles.count() < thread_count()) {
      multiply_tiles(tiles, down_, args.in(1), args.in<T>(2), narrow, false);
      multiply_tiles(tiles, up_, narrow, args.in<T>(3), args.out(0), true);
    } else if (tiles.count() > 0) {
      constexpr int64_t kMostTiles = 8;
      parallel_ranges(tiles.count(), std::min(kMostTiles, ceil_div(tiles.count(), thread_count())),
                      [&](int64_t first, int64_t end) { add(args, tiles, narrow, first, end); });
    }
  }

 private:
  // Few tokens wait on memory, so each matmul fetches the factor of the next.
  void add(const Arguments& args, const TokenTiles& tiles, float* narrow, int64_t first,
           int64_t end) const {
    const GatheredKernels<T>& kernels = gathered_simd<T>();
    GatheredTile<T> down = tiles.tile(first, down_, args.in(1), args.in<T>(2), narrow);
    read_through(stretch_of(down));
    bool is_new = true;
    for (int64_t index = first; index < end; ++index) {
      GatheredTile<T> up = tiles.tile(index, up_, narrow, args.in<T>(3), args.out(0));
      up.adds = true;
      if (is_new) down.ahead = stretch_of(up);
      kernels.inner_products(down, 0, down_.columns);
      if (index + 1 < end) down = tiles.tile(index + 1, down_, args.in(1), args.in<T>(2), narrow);
      is_new = down.picks[0] != up.picks[0];
      if (is_new) up.ahead = stretch_of(down);
      kernels.weighted_sums(up, 0, up_.columns);
    }
  }

  GatheredSizes down_;
  GatheredSizes up_;
};

}  // namespace

std::optional<Step> fuse_gathered_rows(const Node& node) {
  const std::optional<GatheredDot> dot = GatheredDot::of(node);
  if (!dot) return std::nullopt;
  return with_float_type(dot->table.dtype(), [&]<typename T>(T /*element*/) {
    const auto run = [sizes = dot->sizes](const Arguments& args) {
      const TokenTiles tiles(sizes, args.in<int32_t>(2), args.scratch_bytes);
      if (!tiles.has_all_tokens()) std::fill_n(args.out(0), sizes.tokens() * sizes.columns, 0.0F);
      multiply_tiles(tiles, sizes, args.in(0), args.in<T>(1), args.out(0), false);
    };
    return Step{{run, {}, scratch_of("tiles of tokens", TokenTiles::scratch_bytes(dot->sizes))},
                {dot->x, dot->table, dot->picks}};
  });
}

std::optional<Step> fuse_low_rank_sum(const Node& node) {
  if (!is_sum(node)) return std::nullopt;
  const std::optional<GatheredDot> up = GatheredDot::of(without_aliases(node.inputs[1]).node());
  if (!up || !up->sizes.sums_picks) return std::nullopt;
  const std::optional<GatheredDot> down = GatheredDot::of(up->x.node());
  if (!down || down->sizes.sums_picks || down->picks != up->picks ||
      down->sizes.rows != up->sizes.rows || down->table.dtype() != up->table.dtype())
    return std::nullopt;
  return with_float_type(up->table.dtype(), [&]<typename T>(T /*element*/) {
    const LowRankSum<T> sum(down->sizes, up->sizes);
    return Step{{sum, {{0, 0}}, sum.scratch()},
                {node.inputs[0], down->x, down->table, up->table, up->picks}};
  });
}

}  // namespace weft::cpu
