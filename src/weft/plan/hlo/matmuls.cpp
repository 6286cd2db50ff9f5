#include "weft/plan/hlo/matmuls.h"

#include <cmath>

#include "weft/base/text.h"
#include "weft/plan/hlo/fields.h"

namespace weft::plan::hlo {
namespace {

double extent(const Shape& shape, const Sizes& axes) {
  if (axes.size() > shape.sizes.size()) fail("{} has too few axes", shape.to_string());
  double elements = 1;
  for (const int64_t axis : axes) elements *= static_cast<double>(shape.size(axis));
  return elements;
}

double quotient(double whole, double part) { return part == 0 ? 0 : whole / part; }

Matmul grouped(Matmul whole, double groups, bool splits_depth) {
  const auto share = [&](int64_t size, bool is_split) {
    return quotient(static_cast<double>(size), is_split ? groups : 1);
  };
  Matmul split = sized_matmul(whole.count * groups, share(whole.rows, !splits_depth),
                              static_cast<double>(whole.columns), share(whole.depth, splits_depth),
                              whole.arithmetic);
  split.is_grouped = true;
  return split;
}

}  // namespace

Arithmetic arithmetic_of(const Shape& left, const Shape& right, std::string_view settings) {
  const int64_t bits = std::max(left.bits, right.bits);
  if (bits <= 8 && left.is_float() == right.is_float())
    return left.is_float() ? Arithmetic::kFloat8 : Arithmetic::kInt8;
  if (bits <= 16) return Arithmetic::kBFloat16;
  const std::string asked = to_lower(settings);
  if (bits > 32 || !left.is_float() || mentions(asked, "highest") ||
      mentions(asked, "dot_f32_f32") || mentions(asked, "_f32_x"))
    return Arithmetic::kExact;
  return mentions(asked, "dot_bf16_bf16") ? Arithmetic::kBFloat16 : Arithmetic::kFloat32;
}

Matmul sized_matmul(double count, double rows, double columns, double depth,
                    Arithmetic arithmetic) {
  constexpr double kLargest = 1e18;
  if (count * rows * columns * depth == 0) return {0, 1, 1, 1, arithmetic};
  rows = std::ceil(rows);
  columns = std::ceil(columns);
  depth = std::ceil(depth);
  if (!(count > 0 && rows > 0 && columns > 0 && depth > 0 && count <= kLargest &&
        rows * columns * depth <= kLargest))
    fail("a matmul must have from 0 to {} multiplications", kLargest);
  return {count, static_cast<int64_t>(rows), static_cast<int64_t>(columns),
          static_cast<int64_t>(depth), arithmetic};
}

Matmul plain_matmul(const Shape& left, const Shape& result, const Sizes& batch_axes,
                    const Sizes& contracted_axes, Arithmetic arithmetic) {
  const double count = extent(left, batch_axes);
  const double depth = extent(left, contracted_axes);
  const double rows = quotient(left.elements, count * depth);
  return sized_matmul(count, rows, quotient(result.elements, count * rows), depth, arithmetic);
}

Matmul grouped_matmul(const Shape& left, const Shape& right, const Shape& result) {
  const bool splits_depth = result.sizes.size() == 3 && right.sizes.size() == 2;
  const auto groups = static_cast<double>((splits_depth ? result : right).size(0));
  const double rows = extent(result, {splits_depth ? 1 : 0});
  return grouped(sized_matmul(1, rows, static_cast<double>(result.last_size()),
                              quotient(left.elements, rows), arithmetic_of(left, right, "")),
                 groups, splits_depth);
}

Matmul dot_matmul(const Instruction& dot) {
  const auto axes = [&](std::string_view key) { return integers_in(dot.attribute(key)); };
  const Shape& left = dot.input(0);
  const Shape& right = dot.input(1);
  const std::string settings =
      fmt::format("{} {}", dot.attribute("operand_precision"), dot.attribute("algorithm"));
  const Sizes contracted = axes("lhs_contracting_dims");
  Matmul product = plain_matmul(left, dot.result(), axes("lhs_batch_dims"), contracted,
                                arithmetic_of(left, right, settings));
  if (dot.opcode != "ragged-dot") return product;
  const auto groups = static_cast<double>(dot.input(2).last_size());
  if (!axes("rhs_group_dims").empty()) return grouped(product, groups, false);
  if (std::ranges::find_first_of(contracted, axes("lhs_ragged_dims")) == contracted.end())
    return product;
  // The result has an axis of groups, which is no part of the columns.
  product.columns = static_cast<int64_t>(quotient(static_cast<double>(product.columns), groups));
  return grouped(product, groups, true);
}

// The TPU's compiler writes every dot as a convolution, with its further axes as spatial ones.
Matmul convolution_matmul(const Instruction& convolution, const Shape& input, const Shape& kernel,
                          const Shape& output) {
  const std::string_view labels = convolution.attribute("dim_labels");
  const std::string_view of_input = labels.substr(0, labels.find('_'));
  const std::string_view of_kernel = between(labels, '_', '-');
  const std::string_view of_output = between(labels, '>', ' ');
  const auto size = [&](const Shape& shape, std::string_view own, char label) {
    if (!mentions(own, {&label, 1})) fail("dim_labels={} lacks {}", excerpt(labels), label);
    return static_cast<double>(shape.size(static_cast<int64_t>(own.find(label))));
  };
  const auto groups_by = [&](std::string_view key) {
    return static_cast<double>(parse_integer(convolution.attribute(key)).value_or(1));
  };
  const Sizes dilations = integers_in(text_field(convolution.attribute("window"), "lhs_dilate"));
  double count = groups_by("feature_group_count") * groups_by("batch_group_count");
  double rows = size(output, of_output, 'b');
  double columns = quotient(size(output, of_output, 'f'), count);
  double depth = size(kernel, of_kernel, 'i');
  for (size_t axis = 0; axis + 2 < output.sizes.size(); ++axis) {
    const auto label = static_cast<char>('0' + axis);
    const double inputs = size(input, of_input, label);
    const double window = size(kernel, of_kernel, label);
    const double outputs = size(output, of_output, label);
    const double dilation = axis < dilations.size() ? static_cast<double>(dilations[axis]) : 1;
    // The window's places that meet an input, and no hole or padding.
    const double taps = std::min(inputs, std::ceil(quotient(window, dilation)));
    depth *= taps;
    const bool has_own_weights = taps == 1 && window == outputs;
    (!has_own_weights ? rows : inputs == 1 ? columns : count) *= outputs;
  }
  return sized_matmul(count, rows, columns, depth,
                      arithmetic_of(input, kernel, convolution.attribute("operand_precision")));
}

}  // namespace weft::plan::hlo
