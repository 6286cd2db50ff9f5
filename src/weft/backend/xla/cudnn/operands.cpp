#include "weft/backend/xla/cudnn/operands.h"

#include "weft/graph/ops.h"
#include "weft/graph/partial_softmax.h"

namespace weft::xla {
namespace {

constexpr Axis kRowParts{"row_parts"};
constexpr Axis kOfAllRows{"of_all_rows"};

}  // namespace

AttentionOperands AttentionOperands::changed(const Change& of_queries,
                                             const Change& of_keys) const {
  AttentionOperands result = *this;
  const auto apply = [](const Change& change, Tensor& x) {
    if (!x) return;
    const Tensor made = change(x);
    x = move_last(made, x.shape().only(made.shape().axes()).axes());
  };
  for (Tensor* x : {&result.query, &result.queries.segments, &result.queries.positions,
                    &result.context, &result.logsumexp, &result.cotangent})
    apply(of_queries, *x);
  for (Tensor* x : {&result.key, &result.value, &result.keys.segments, &result.keys.positions})
    apply(of_keys, *x);
  return result;
}

Tensors AttentionOperands::changed(Tensors results, const Change& of_queries,
                                   const Change& of_keys) const {
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = (is_gradient() && i > 0 ? of_keys : of_queries)(results[i]);
  return results;
}

Tensors AttentionOperands::kept(Tensors results, const Tensor& is_kept_query,
                                const Tensor& is_kept_key) const {
  if (!is_gradient())
    return {select(is_kept_query, results[0], 0), select(is_kept_query, results[1], kSeesNothing)};
  return changed(
      std::move(results), [&](const Tensor& x) { return select(is_kept_query, x, 0); },
      [&](const Tensor& x) { return select(is_kept_key, x, 0); });
}

Tensors AttentionOperands::nothing_seen() const {
  if (is_gradient()) return {zeros(query.type()), zeros(key.type()), zeros(value.type())};
  const Attended none = attended_to_nothing({batch(), length(), heads(), value.shape()[3]},
                                            {batch(), heads(), length()});
  return {zeros({query.dtype(), none.context.shape()}), none.logsumexp};
}

Tensor rows_cut(const Tensor& x, Axis batch, Axis length, int64_t parts) {
  if (parts == 1) return x;
  const Shape cut = {kRowParts(parts), length(x.shape().size(length) / parts)};
  return merge_axes(split_axis(x, length, cut), {batch, kRowParts}, batch);
}

Tensor rows_joined(const Tensor& x, Axis batch, Axis length, int64_t parts) {
  if (parts == 1) return x;
  const Shape rows = {batch(x.shape().size(batch) / parts), kRowParts(parts)};
  return merge_axes(split_axis(x, batch, rows), {kRowParts, length}, length);
}

Tensor taken_in_rows(const Tensor& x, Axis batch, Axis along, const Tensor& indices) {
  const Tensor first = iota(x.shape().dim(batch)) * static_cast<double>(x.shape().size(along));
  const Tensor places = select(less(indices, 0), -1, indices + first);
  return take(merge_axes(x, {batch, along}, kOfAllRows), kOfAllRows,
              move_last(places, {batch, along}));
}

}  // namespace weft::xla
