// What cuDNN's own masks cannot express, or will not be combined with, goes in a bias. That holds a
// number for each query and key, so the calls take a tile of each.
#include "weft/backend/xla/cudnn/call.h"
#include "weft/backend/xla/cudnn/forms.h"
#include "weft/base/arithmetic.h"
#include "weft/graph/ops.h"

namespace weft::xla {
namespace {

// It swallows any score, and as a power of two it cancels exactly against itself however it is
// scaled.
constexpr double kMaskingBias = -0x1p41;

Tensors attend_with_bias(const AttentionOperands& in, const AttentionPattern& pattern,
                         double usual_pairs) {
  const Tensor is_seen = sees(in.queries, in.keys, pattern);
  const Shape shape = {in.batch(), in.heads().axis(1), in.length(), in.key_length()};
  const CudnnCall call = {
      .soft_cap = pattern.soft_cap,
      .bias = broadcast_to(convert(select(is_seen, 0, kMaskingBias), in.query.dtype()), shape),
      .usual_pairs = usual_pairs};
  // The gradient's probabilities come from the given logsumexp, so the masked ones are zeros.
  if (in.is_gradient()) return call(in);
  return in.kept(call(in), max(is_seen, {in.key_length().axis}), {});
}

// Tokens that are dealt out singly are spread over the whole row, so a tile of them spans more.
double usual_tiles(int64_t queries, int64_t tile, const AttentionPattern& pattern, RowSplit split) {
  const int64_t spread = split.run == 1 ? ceil_div(split.row, queries) : 1;
  if (spread > 1) split = {};
  int64_t tiles = 0;
  for (const int64_t start : busiest_tiles(queries * spread, tile * spread, split, pattern)) {
    const int64_t first = std::max<int64_t>(0, pattern.earliest(start));
    tiles += spread * (ceil_div(start, tile * spread) + 1 - first / (tile * spread));
  }
  return static_cast<double>(tiles);
}

}  // namespace

Tensors attend_by_tiles(const AttentionOperands& in, const AttentionPattern& pattern,
                        const RowSplit& split, const AttentionMethod& method) {
  // Larger tiles spend less on merging, and more on the masked halves of the diagonal.
  const int64_t row = std::max(split.row, in.key_length().size);
  const int64_t reach = row - std::max<int64_t>(0, pattern.earliest(row - 1));
  const int64_t largest = method.tile * (reach >= 8 * method.tile ? 2 : 1);
  const auto tile_of = [&](int64_t length) {
    return round_up(ceil_div(length, ceil_div(length, largest)), 8);
  };
  Tiling tiling = {tile_of(in.length().size), tile_of(in.key_length().size), in.queries, 0};
  tiling.usual_pairs = usual_tiles(in.length().size, tiling.queries, pattern, split) *
                       static_cast<double>(tiling.queries * tiling.queries) *
                       share_of_keys(in, split);
  if (tiling.queries == in.length().size && tiling.keys == in.key_length().size)
    return attend_with_bias(in, pattern,
                            static_cast<double>(in.batch().size * tiling.queries * tiling.keys));
  return over_tile_pairs(in, pattern, tiling, in.nothing_seen(), attend_with_bias);
}

}  // namespace weft::xla
