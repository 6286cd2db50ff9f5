#include "weft/nn/mixed_adapters.h"

#include <numeric>

#include "weft/graph/ops.h"
#include "weft/nn/adapters.h"
#include "weft/nn/axes.h"

namespace weft {
namespace {

constexpr Axis kChoices{"adapter_choices"};
constexpr Axis kFactorRows{"adapter_rows"};
constexpr Axis kPickedRows{"adapter_rank"};
constexpr Axis kFactorWidth{"adapter_features"};

// As int32, by counting the layers before it.
Tensor index_in_stack(const Scope& scope, int64_t layers) {
  constexpr Axis kOthers{"other_layers"};
  std::vector<double> indices(layers);
  std::iota(indices.begin(), indices.end(), 0);
  return sum(less(to_float(iota(kOthers(layers))), scope.by_layer({}, std::move(indices))),
             {kOthers});
}

Tensor on_every_device(const Tensor& x) { return with_logical_axes(x, {}); }

// The CPU back end has a kernel for such a matmul, which reads the rows where they lie.
Tensor dot_with_rows(const Tensor& x, const Tensor& table, const Tensor& picks, Axis axis) {
  return dot(x, convert(take(table, kFactorRows, picks), x.dtype()), axis);
}

}  // namespace

AdapterTables AdapterTables::declare(const Parameter& weight, int64_t choices, int64_t largest_rank,
                                     int64_t rows, DType dtype) {
  const Shape shape = weight.layer_shape();
  const auto factors = [&](const char* group, const Shape& features) {
    return input(weight.buffer(group),
                 {dtype, {kFactorRows(rows), kFactorWidth(features.elements())}});
  };
  return {input(weight.buffer("adapter_picks"),
                {DType::kInt32, {kChoices(choices), kPickedRows(largest_rank)}}),
          factors("adapter_down", shape.only(weight.use.inputs)),
          factors("adapter_up", shape.without(weight.use.inputs))};
}

std::optional<RowAdapters> RowAdapters::of(const Scope& scope) {
  if (scope.adapters() == nullptr || !scope.adapters()->mixed) return std::nullopt;
  const MixedAdapters& mixed = *scope.adapters()->mixed;
  const Parameter weight = scope.place_of("kernel");
  const auto found = mixed.tables.find(weight.buffer());
  if (found == mixed.tables.end()) return std::nullopt;
  const Tensor first =
      index_in_stack(scope, weight.layers.elements()) * static_cast<double>(1 + mixed.count);
  return RowAdapters(found->second, take(found->second.picks, kChoices, mixed.chosen + first));
}

Tensor RowAdapters::added(const Tensor& x, const Axes& from, const Shape& to) const {
  const Tensor inputs = merge_axes(on_every_device(x), from, kFactorWidth);
  const Tensor narrow = dot_with_rows(inputs, tables_.down, picks_, kFactorWidth);
  const Tensor outputs = dot_with_rows(narrow, tables_.up, picks_, kPickedRows);
  return on_every_device(split_axis(outputs, kFactorWidth, to));
}

Tensor RowAdapters::added_by_head(const Tensor& x, Axis heads, Axis from, Dim to,
                                  bool is_transposed) const {
  const Dim all = x.shape().dim(heads);
  const int64_t width = tables_.up.shape().size(kFactorWidth) / all.size;
  const Tensor up = merge_axes(split_axis(tables_.up, kFactorWidth, {all, kFactorWidth(width)}),
                               {kFactorRows, heads}, kFactorRows);
  const Tensor own =
      move_last(picks_ * static_cast<double>(all.size) + iota(all), {kBatch, heads, kPickedRows});
  const Tensor inputs = rename(on_every_device(x), from, kFactorWidth);
  const Tensor narrow = is_transposed ? dot_with_rows(inputs, up, own, kFactorWidth)
                                      : dot_with_rows(inputs, tables_.down, picks_, kFactorWidth);
  const Tensor outputs = is_transposed ? dot_with_rows(narrow, tables_.down, picks_, kPickedRows)
                                       : dot_with_rows(narrow, up, own, kPickedRows);
  return on_every_device(split_axis(outputs, kFactorWidth, {to}));
}

}  // namespace weft
