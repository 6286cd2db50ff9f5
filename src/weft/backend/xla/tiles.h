#pragma once

#include "weft/base/arithmetic.h"
#include "weft/graph/collectives.h"
#include "weft/graph/loop.h"
#include "weft/graph/ops.h"

namespace weft::xla {

// A loop over equal parts of one axis. The last part may end in zeros.
class Tiles {
 public:
  Tiles(Dim whole, int64_t size)
      : whole_(whole), part_(whole.axis(size)), loop_(kTiles(ceil_div(whole.size, size))) {}

  Tensor part_of(const Tensor& x) {
    const Tensor padded = resized(x, whole_.axis(loop_.steps().size * part_.size));
    return loop_.slice(split_axis(padded, whole_.axis, {loop_.steps(), part_}));
  }

  // Gives each term's sum over the parts, in float32, and then each of `parts` joined.
  Tensors finish(const Tensors& terms, const Tensors& parts) {
    Tensors results;
    for (const Tensor& term : terms) {
      const Tensor& total =
          results.emplace_back(loop_.carry(zeros({DType::kFloat32, term.shape()})));
      loop_.set_next(total, total + term);
    }
    for (const Tensor& part : parts) loop_.collect(part);
    loop_.finish();
    for (Tensor& total : results) total = loop_.last(total);
    for (const Tensor& part : parts) {
      const Shape order = part.shape().replaced(whole_.axis, {loop_.steps(), part_});
      results.push_back(resized(
          merge_axes(broadcast_to(loop_.stacked(part), order), {kTiles, whole_.axis}, whole_.axis),
          whole_));
    }
    return results;
  }

 private:
  static constexpr Axis kTiles{"tiles"};

  Dim whole_;
  Dim part_;
  Loop loop_;
};

}  // namespace weft::xla
