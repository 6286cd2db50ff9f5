// The operations that choose, sort and group the tokens of a mixture of experts.

#include <fmt/ranges.h>

#include "weft/backend/xla/hlo/builder.h"

namespace weft::xla {

namespace {

// The TPU kernel's tiles of rows, depth and columns. It would take 128 of each, which MaxText too
// replaces with larger ones. These fit the 16 MiB of vector memory that a kernel may use.
std::string tiling(const Sizes& sizes, bool is_wide, bool is_outer) {
  constexpr int64_t kLanes = 128;
  Sizes tiles = {512, is_wide || is_outer ? 512 : 1024, is_wide ? 512 : 1024};
  for (size_t i = 0; i < tiles.size(); ++i) {
    if (sizes[i] % kLanes != 0) return "";
    while (sizes[i] % tiles[i] != 0) tiles[i] -= kLanes;
  }
  return fmt::format(R"(, mhlo.frontend_attributes = {{ragged_dot_tiling = "{}"}})",
                     fmt::join(tiles, ","));
}

}  // namespace

Value print_running_sum(Hlo& hlo, int64_t axis, bool reverse, const Value& x) {
  const Sizes& sizes = x.type.sizes;
  Sizes window(sizes.size(), 1);
  window[axis] = sizes[axis];
  Strings padding;
  for (const int64_t size : window)
    padding.push_back(fmt::format("[{}, {}]", reverse ? 0 : size - 1, reverse ? size - 1 : 0));
  const Value wide = hlo.convert(x, x.type.element == "i32" ? "i32" : "f32");
  const Value sums =
      hlo.op("reduce_window", {wide, hlo.splat(0, wide.type.sized({}))}, wide.type,
             fmt::format("padding = dense<[{}]> : tensor<{}x2xi64>, window_dimensions = {}",
                         join(padding, ", "), sizes.size(), array_attribute(window)),
             {hlo.combiner("add", wide.type.element)});
  return hlo.convert(sums, x.type.element);
}

Value print_top_k(Hlo& hlo, int64_t picks, const Value& x) {
  Type values = x.type;
  values.sizes.back() = picks;
  return hlo.emit("chlo.top_k", {x}, {values, values.of("i32")},
                  fmt::format("k = {} : i64", picks))[1];
}

Value print_sort_order(Hlo& hlo, const Value& keys) {
  const std::string precedes =
      hlo.region(Types(4, scalar_type("i32")), "return",
                 [&](const Values& pair) { return Values{hlo.compare("LT", pair[0], pair[1])}; });
  return hlo.emit("sort", {keys, hlo.iota(keys.type, 0)}, {keys.type, keys.type},
                  "dimension = 0 : i64, is_stable = true", {precedes})[1];
}

Value print_grouped_matmul(Hlo& hlo, const Node& node, const Values& operands,
                           const std::string& precision) {
  const bool is_outer = node.is<op::GroupedOuter>();
  const Type type = tensor_type(node.types[0]);
  const int depth = is_outer ? 0 : 1;
  Value product = hlo.op(
      "chlo.ragged_dot", operands, type,
      fmt::format(
          "ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [{0}], "
          "rhs_contracting_dimensions = [{1}], lhs_ragged_dimensions = [0]{2}>, "
          "precision_config = [#chlo<precision {3}>, #chlo<precision {3}>]{4}",
          depth, node.inputs[1].shape().index_of(node.inputs[0].shape()[depth].axis),
          is_outer ? "" : ", rhs_group_dimensions = [0]", precision,
          tiling({operands[0].type.sizes[0], operands[0].type.sizes[1], type.sizes.back()},
                 type.element == "f32", is_outer)));
  if (is_outer) return product;

  // A kernel may leave the rows after the last group unwritten.
  const Value zero = hlo.splat(0, scalar_type("i32"));
  const Value total = hlo.op("reduce", {operands[2], zero}, zero.type,
                             "dimensions = " + array_attribute({0}), {hlo.combiner("add", "i32")});
  const Value is_in_group =
      hlo.compare("LT", hlo.iota(type.of("i32"), 0), hlo.broadcast(total, type.sizes));
  return hlo.op("select", {is_in_group, product, hlo.splat(0, type)}, type);
}

}  // namespace weft::xla
