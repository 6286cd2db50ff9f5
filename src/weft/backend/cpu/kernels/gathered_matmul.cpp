// A matmul in which each row of a batch has its own matrix, whose rows it picks from a table. It
// reads them where they lie, and once for several tokens that pick the same.
#include <algorithm>

#include "weft/backend/cpu/lower.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/gathered.h"
#include "weft/base/arithmetic.h"
#include "weft/graph/type_rules.h"

namespace weft::cpu {
namespace {

class GatheredMatmul {
 public:
  // The operands are x, the table and the picks. The sum is over the picks or else over the width.
  GatheredMatmul(const DotAxes& axes, const Shape& table, bool sums_picks)
      : batch_(axes.batch.elements()),
        length_(axes.left.elements()),
        depth_(axes.contracted.elements()),
        columns_(axes.right.elements()),
        rows_(table[0].size),
        sums_picks_(sums_picks),
        part_(round_up(rows_per_task(depth_), sums_picks ? 64 : 4)) {}

  Workspace scratch() const {
    return scratch_of("tokens by their picks", (2 * batch_ * length_ + 1) * int64_t{sizeof(Token)});
  }

  template <typename T>
  void run(const Arguments& args) const {
    Token* const tokens = args.scratch<Token>();
    auto* const starts = reinterpret_cast<int32_t*>(tokens + batch_ * length_);
    const int64_t tiles = make_tiles(args.in<int32_t>(2), tokens, starts);
    const int64_t parts = ceil_div(columns_, part_);
    const GatheredKernels<T>& kernels = gathered_simd<T>();
    parallel_stretches(tiles * parts, [&](int64_t task, int /*worker*/) {
      const int32_t* start = starts + task / parts;
      GatheredTile<T> tile = {args.in<T>(1),
                              rows_,
                              sums_picks_ ? columns_ : depth_,
                              args.in<int32_t>(2) + tokens[*start].row * picks(),
                              picks(),
                              start[1] - start[0]};
      for (int64_t i = 0; i < tile.tokens; ++i) {
        tile.x[i] = args.in(0) + tokens[*start + i].index * depth_;
        tile.out[i] = args.out(0) + tokens[*start + i].index * columns_;
      }
      const int64_t first = task % parts * part_;
      (sums_picks_ ? kernels.weighted_sums : kernels.inner_products)(
          tile, first, std::min(columns_, first + part_));
    });
  }

 private:
  struct Token {
    int32_t first_pick;
    int32_t row;  // Of the batch.
    int32_t index;

    auto operator<=>(const Token&) const = default;
  };

  int64_t picks() const { return sums_picks_ ? depth_ : columns_; }

  // Sorts the tokens, and gives the number of tiles. `starts` gets each one's first, and the end.
  int64_t make_tiles(const int32_t* all, Token* tokens, int32_t* starts) const {
    const auto of_row = [&](int32_t row) { return std::span(all + row * picks(), picks()); };
    int32_t count = 0;
    for (int32_t row = 0; row < batch_; ++row) {
      for (int64_t i = 0; i < length_; ++i, ++count) tokens[count] = {of_row(row)[0], row, count};
    }
    if (!std::is_sorted(tokens, tokens + count)) std::sort(tokens, tokens + count);
    int64_t tiles = 0;
    for (int32_t i = 0; i < count; ++i) {
      if (i == 0 || i - starts[tiles - 1] == kGatheredTokens ||
          !std::ranges::equal(of_row(tokens[i - 1].row), of_row(tokens[i].row)))
        starts[tiles++] = i;
    }
    starts[tiles] = count;
    return tiles;
  }

  int64_t batch_;
  int64_t length_;
  int64_t depth_;
  int64_t columns_;
  int64_t rows_;
  bool sums_picks_;
  int64_t part_;  // The columns of one task.
};

}  // namespace

std::optional<Step> fuse_gathered_rows(const Node& node) {
  const auto* product = node.as<op::Dot>();
  if (product == nullptr || node.inputs[0].dtype() != DType::kFloat32) return std::nullopt;
  const Tensor& x = node.inputs[0];
  const Tensor& right = node.inputs[1];
  const Tensor picked = is_widening(right.node()) ? right.node().inputs[0] : right;
  if (!picked.node().is<op::Gather>()) return std::nullopt;
  const Tensor& table = picked.node().inputs[0];
  const Tensor& picks = picked.node().inputs[1];
  const DotAxes axes(x.shape(), right.shape(), product->axes);
  const bool sums_picks = picks.shape() == axes.batch + axes.contracted;
  if (!without_aliases(table).node().is<op::Input>() || axes.batch.rank() == 0 ||
      x.shape() != axes.batch + axes.left + axes.contracted ||
      (!sums_picks && (picks.shape() != axes.batch + axes.right ||
                       right.shape() != picks.shape() + axes.contracted)))
    return std::nullopt;
  const GatheredMatmul matmul(axes, table.shape(), sums_picks);
  return with_float_type(table.dtype(), [&]<typename T>(T /*element*/) {
    return Step{{[matmul](const Arguments& args) { matmul.run<T>(args); }, {}, matmul.scratch()},
                {x, table, picks}};
  });
}

}  // namespace weft::cpu
