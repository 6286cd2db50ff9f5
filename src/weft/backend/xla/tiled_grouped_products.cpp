// Where XLA has no kernel for a ragged product, it multiplies every row by every group's matrix.
// These visit each tile of rows once for each group that has rows in it.

#include <algorithm>

#include "weft/backend/xla/lower.h"
#include "weft/base/arithmetic.h"
#include "weft/graph/collectives.h"
#include "weft/graph/loop.h"
#include "weft/graph/ops.h"
#include "weft/graph/ragged_exchange.h"

namespace weft::xla {
namespace {

constexpr Axis kVisits{"visits"};

class Visits {
 public:
  Visits(Dim rows, const Tensor& sizes, bool needs_whole_row_tiles = false)
      : groups_(sizes.shape()[0]),
        tile_(rows.axis(tile_size(rows.size, needs_whole_row_tiles ? 1536 : 2048))),
        padded_(rows.axis(round_up(rows.size, tile_.size))) {
    const Tensor ends = running_sum(sizes, groups_.axis);
    const Tensor starts = ends - sizes;
    const Tensor first_tiles = quotient(starts, tile_.size);
    const Tensor counts = select(sizes, quotient(ends - 1, tile_.size) - first_tiles + 1, 0);
    const Tensor visit =
        iota(kVisits(std::min(rows.size, padded_.size / tile_.size + groups_.size - 1)));
    const Tensor group = run_of(visit, counts);
    const auto of_group = [&](const Tensor& x) { return take(x, groups_.axis, group); };
    // A visit after the last gets an empty range of rows.
    const Tensor tile = visit + of_group(first_tiles + counts - running_sum(counts, groups_.axis));
    tables_ = {group, tile * static_cast<double>(tile_.size), of_group(starts), of_group(ends)};
  }

  Tensor padded(const Tensor& rows) const { return resized(rows, padded_); }

  // What was made before this is made only once.
  Loop& start() {
    loop_.emplace(tables_[0].shape()[0]);
    for (Tensor& table : tables_) table = loop_->slice(table);
    return *loop_;
  }

  const Tensor& group() const { return tables_[0]; }
  const Tensor& first_row() const { return tables_[1]; }
  Tensor tile_of(const Tensor& rows) const { return slice(rows, tile_, first_row()); }

  Tensor is_own_row() const {
    const Tensor row = iota(tile_) + first_row();
    return less(row, tables_[3]) - less(row, tables_[2]);
  }

 private:
  // A group's first and last tiles are partly wasted, so it should have several.
  int64_t tile_size(int64_t rows, int64_t largest) const {
    int64_t size = largest;
    while (size > 1 && (size > rows || (size > 128 && 4 * size * groups_.size > rows))) size /= 2;
    return size;
  }

  Dim groups_;
  Dim tile_;
  Dim padded_;
  Tensors tables_;
  std::optional<Loop> loop_;
};

}  // namespace

Tensor tiled_grouped_dot(const Tensors& operands, bool needs_whole_row_tiles) {
  const Dim rows = operands[0].shape()[0];
  const Axis depth = operands[0].shape()[1].axis;
  const Axis groups = operands[2].shape()[0].axis;
  Visits visits(rows, operands[2], needs_whole_row_tiles);
  const Tensor x = visits.padded(operands[0]);
  const Tensor empty =
      zeros({x.dtype(), Shape{x.shape()[0]} + operands[1].shape().without({groups, depth})});

  Loop& loop = visits.start();
  const Tensor result = loop.carry(empty);
  const Tensor product = dot(visits.tile_of(x), pick(operands[1], groups, visits.group()), depth);
  loop.set_next(result, update_slice(result, rows.axis,
                                     select(visits.is_own_row(), product, visits.tile_of(result)),
                                     visits.first_row()));
  loop.finish();
  return resized(loop.last(result), rows);
}

Tensor tiled_grouped_outer(const Tensors& operands) {
  const Dim rows = operands[0].shape()[0];
  const Dim groups = operands[2].shape()[0];
  Visits visits(rows, operands[2]);
  const Tensor left = visits.padded(operands[0]);
  const Tensor right = visits.padded(operands[1]);
  const Tensor empty = zeros({DType::kFloat32, {groups, left.shape()[1], right.shape()[1]}});

  Loop& loop = visits.start();
  const Tensor result = loop.carry(empty);
  const Tensor product = wide_dot(select(visits.is_own_row(), visits.tile_of(left), 0),
                                  visits.tile_of(right), {rows.axis});
  loop.set_next(
      result, update_slice(result, groups.axis, pick(result, groups.axis, visits.group()) + product,
                           visits.group()));
  loop.finish();
  return convert(loop.last(result), left.dtype());
}

}  // namespace weft::xla
