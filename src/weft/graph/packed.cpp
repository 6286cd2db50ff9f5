#include "weft/graph/packed.h"

#include "weft/graph/collectives.h"
#include "weft/graph/ops.h"
#include "weft/graph/quantized.h"

namespace weft {
namespace {

constexpr Axis kFields{"packed_fields"};
constexpr Axis kMatrices{"packed_matrices"};
constexpr Axis kPanels{"packed_panels"};
constexpr Axis kRows{"packed_rows"};
constexpr Axis kColumns{"packed_columns"};
constexpr Axis kCacheSlots{"cache_slots"};

// The values along `axis`, each word's in turn.
Tensor decoded(const Tensor& words, Axis axis, NumberFormat format) {
  return merge_axes(emit(op::Decode{format, kFields}, {words})[0], {axis, kFields}, axis);
}

Tensor encoded(const Tensor& values, Dim words, NumberFormat format) {
  const Axis last = values.shape().back().axis;
  const Shape parts = {words, kFields(fields_in_word(format))};
  return emit(op::Encode{format},
              {split_axis(resized(values, last(parts.elements())), last, parts)})[0];
}

}  // namespace

bool attends_to_pages(const Node& node) {
  const auto is_cache_read = [](const Tensor& value, bool is_of_keys) {
    const Tensor source = without_aliases(value);
    const auto* read = source.node().as<op::CacheRead>();
    return read != nullptr && read->layout.is_of_keys == is_of_keys &&
           source.shape() == value.shape();
  };
  return node.is<op::Attention>() && is_cache_read(node.inputs[1], true) &&
         is_cache_read(node.inputs[2], false);
}

Tensor scatter(const Tensor& table, const Tensor& indices, const Tensor& updates) {
  const Shape rows = table.shape().replaced(table.shape()[0].axis, indices.shape());
  return emit(op::Scatter{}, {table, indices, broadcast_to(updates, rows)})[0];
}

Tensor plain_unpack(const op::Unpack& op, const Tensor& words) {
  constexpr Axis kPair{"packed_pair"};
  const PackedLayout& layout = op.layout;
  const Axis last = words.shape().back().axis;
  const Tensor all = split_axis(words, last,
                                {kMatrices(layout.matrices), kPanels(layout.panels()),
                                 kRows(layout.rows()), kColumns(layout.panel)});
  const auto rows = [&](int64_t first, int64_t count, NumberFormat format) {
    return decoded(slice(all, kRows(count), static_cast<double>(first)), kRows, format);
  };

  Tensor values = rows(layout.rows() - layout.code_rows(), layout.code_rows(), layout.format);
  if (layout.has_groups()) {
    const Dim groups = kRows(layout.padded_depth() / kGroupDepth);
    const Tensor pairs =
        split_axis(rows(1, layout.group_rows(), NumberFormat::kInt8), kRows, {groups, kPair(2)});
    const Tensor codes = split_axis(values, kRows, {groups, kFields(kGroupDepth)});
    values = merge_axes(codes * pick(pairs, kPair, 0) + pick(pairs, kPair, 1) * kOffsetUnit,
                        {kRows, kFields}, kRows);
  }
  if (is_scaled(layout.format))
    values = values * pick(rows(0, 1, NumberFormat::kFloat32), kRows, 0);

  values = merge_axes(values, {kPanels, kColumns}, kColumns);
  values = resized(resized(values, kRows(layout.depth)), kColumns(layout.columns));
  values = move_last(values, {layout.is_transposed ? kRows : kColumns});
  return emit(op::Reshape{words.shape().replaced(last, op.weights.shape)}, {values})[0];
}

Tensor packed_words(const op::Unpack& op, const Tensor& weights, const DeviceGroup& along_depth) {
  const PackedLayout& layout = op.layout;
  const Dim depth = kRows(layout.depth);
  const Dim columns = kColumns(layout.columns);
  const Shape matrices = weights.shape().without(op.weights.shape.axes()) +
                         Shape{kMatrices(layout.matrices)} +
                         (layout.is_transposed ? Shape{columns, depth} : Shape{depth, columns});
  Tensor values = move_last(emit(op::Reshape{matrices}, {widened(weights)})[0], {kRows});
  values = resized(values, kColumns(layout.panels() * layout.panel));

  Tensors rows;
  if (is_scaled(layout.format)) {
    const auto [codes, scale] = quantized(values, {kRows}, layout.format, along_depth);
    rows.push_back(encoded(broadcast_to(scale, scale.shape() + Shape{kRows(1)}), kRows(1),
                           NumberFormat::kFloat32));
    values = codes;
  }
  rows.push_back(encoded(values, kRows(layout.code_rows()), layout.format));
  const Tensor all = split_axis(concatenate(rows, kRows), kColumns,
                                {kPanels(layout.panels()), kColumns(layout.panel)});
  const Axes order = {kMatrices, kPanels, kRows, kColumns};
  return merge_axes(move_last(all, order), order, kPackedWords);
}

Tensor plain_cache_write(const op::CacheWrite& op, const Tensors& operands) {
  const Shape& pool = operands[0].shape();
  const Axis words = pool[3].axis;
  const DType dtype = operands[0].dtype();
  Tensor fresh = is_float(dtype)
                     ? rename(convert(operands[1], dtype), operands[1].shape().back().axis, words)
                     : encoded(operands[1], words(op.layout.code_words()), op.layout.format);
  if (is_scaled(op.layout.format)) {
    const Tensor scales = broadcast_to(operands[2], operands[2].shape() + Shape{kCacheSlots(1)});
    fresh = concatenate({fresh, encoded(scales, words(1), NumberFormat::kFloat32)}, words);
  }
  const Tensor slots = merge_axes(operands[0], {pool[0].axis, pool[1].axis}, kCacheSlots);
  return split_axis(scatter(slots, operands[3], fresh), kCacheSlots, {pool[0], pool[1]});
}

Tensor plain_cache_read(const op::CacheRead& op, const Tensors& operands) {
  const Shape& pool = operands[0].shape();
  const Axis words = pool[3].axis;
  const Tensor held = merge_axes(take(operands[0], pool[0].axis, operands[1]),
                                 {operands[1].shape()[1].axis, pool[1].axis}, op.tokens);
  Tensor values = is_float(held.dtype()) ? held
                                         : decoded(slice(held, words(op.layout.code_words()), 0),
                                                   words, op.layout.format);
  values = resized(rename(values, words, op.features), op.features(op.layout.features));
  if (is_scaled(op.layout.format)) {
    const Tensor scales = slice(held, words(1), static_cast<double>(op.layout.code_words()));
    values = values * pick(decoded(scales, words, NumberFormat::kFloat32), words, 0);
  }
  // What an earlier owner left in a page may not be finite.
  return select(less(iota(held.shape().dim(op.tokens)), operands[2]), values, 0);
}

}  // namespace weft
