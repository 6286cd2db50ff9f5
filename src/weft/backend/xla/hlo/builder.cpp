#include "weft/backend/xla/hlo/builder.h"

#include <fmt/format.h>

#include <bit>

namespace weft::xla {
namespace {

Sizes with_size(Sizes sizes, int64_t axis, int64_t size) {
  sizes[axis] = size;
  return sizes;
}

uint32_t bits_of(double value, DType dtype) {
  if (dtype == DType::kInt32) return static_cast<int32_t>(value);
  const auto single = static_cast<float>(value);
  return dtype == DType::kBFloat16 ? float_to_bfloat16(single) : std::bit_cast<uint32_t>(single);
}

}  // namespace

Type tensor_type(const TensorType& type) {
  const char* element = type.dtype == DType::kInt32     ? "i32"
                        : type.dtype == DType::kFloat32 ? "f32"
                                                        : "bf16";
  return {"tensor", type.shape.sizes(), element};
}

// As bytes, so that every value is exact.
Value Hlo::constant(const TensorType& type, const std::vector<double>& values) {
  std::string bytes;
  for (const double value : values) {
    const uint32_t bits = bits_of(value, type.dtype);
    for (int byte = 0; byte < size_of(type.dtype); ++byte)
      bytes += fmt::format("{:02X}", bits >> 8 * byte & 0xFF);
  }
  const Type result = tensor_type(type);
  return op("constant", {}, result,
            fmt::format("value = dense<\"0x{}\"> : {}", bytes, result.text()));
}

Value Hlo::splat(int64_t value, const Type& type) {
  const Type one = type.sized({});
  const char* fraction = type.element.find('f') == std::string::npos ? "" : ".0";
  return broadcast(
      op("constant", {}, one, fmt::format("value = dense<{}{}> : {}", value, fraction, one.text())),
      type.sizes);
}

Value Hlo::iota(const Type& type, int64_t axis) {
  return op("iota", {}, type, fmt::format("iota_dimension = {} : i64", axis));
}

Value Hlo::binary(std::string_view operation, const Value& a, const Value& b) {
  return op(operation, {a, b}, a.type);
}

Value Hlo::binary(std::string_view operation, const Value& a, int64_t b) {
  return binary(operation, a, splat(b, a.type));
}

// Without a comparison type, MLIR folds integer constants as if they had no sign.
Value Hlo::compare(std::string_view direction, const Value& a, const Value& b) {
  const std::string& element = a.type.element;
  const char* kind = element.find('f') != std::string::npos        ? "FLOAT"
                     : element.starts_with('u') || element == "i1" ? "UNSIGNED"
                                                                   : "SIGNED";
  return op("compare", {a, b}, a.type.of("i1"),
            fmt::format("comparison_direction = #stablehlo<comparison_direction {}>, compare_type "
                        "= #stablehlo<comparison_type {}>",
                        direction, kind));
}

Value Hlo::convert(const Value& x, const std::string& element) {
  return x.type.element == element ? x : op("convert", {x}, x.type.of(element));
}

Value Hlo::broadcast(const Value& x, const Sizes& sizes, const Sizes& kept_axes) {
  if (sizes.empty()) return x;
  return op("broadcast_in_dim", {x}, x.type.sized(sizes),
            "broadcast_dimensions = " + array_attribute(kept_axes));
}

Value Hlo::reshape(const Value& x, const Sizes& sizes) {
  return x.type.sizes == sizes ? x : op("reshape", {x}, x.type.sized(sizes));
}

Value Hlo::slice(const Value& x, int64_t axis, int64_t start, int64_t size) {
  const Sizes& all = x.type.sizes;
  if (size == all[axis]) return x;
  return op("slice", {x}, x.type.sized(with_size(all, axis, size)),
            fmt::format("start_indices = {}, limit_indices = {}, strides = {}",
                        array_attribute(with_size(Sizes(all.size()), axis, start)),
                        array_attribute(with_size(all, axis, start + size)),
                        array_attribute(Sizes(all.size(), 1))));
}

Values Hlo::starts(const Value& x, int64_t axis, const Value& start) {
  Values values(x.type.sizes.size(), splat(0, start.type));
  values[axis] = start;
  return values;
}

Value Hlo::slice(const Value& x, int64_t axis, const Value& start, int64_t size) {
  const Sizes sizes = with_size(x.type.sizes, axis, size);
  Values operands = starts(x, axis, start);
  operands.insert(operands.begin(), x);
  return op("dynamic_slice", operands, x.type.sized(sizes),
            "slice_sizes = " + array_attribute(sizes));
}

Value Hlo::update(const Value& x, int64_t axis, const Value& start, const Value& part) {
  Values operands = starts(x, axis, start);
  operands.insert(operands.begin(), {x, part});
  return op("dynamic_update_slice", operands, x.type);
}

Value Hlo::resize(const Value& x, int64_t axis, int64_t size, int64_t before) {
  const Sizes& all = x.type.sizes;
  if (before == 0 && size <= all[axis]) return slice(x, axis, 0, size);
  const Sizes none(all.size());
  return op("pad", {x, splat(0, x.type.sized({}))}, x.type.sized(with_size(all, axis, size)),
            fmt::format("edge_padding_low = {}, edge_padding_high = {}, interior_padding = {}",
                        array_attribute(with_size(none, axis, before)),
                        array_attribute(with_size(none, axis, size - before - all[axis])),
                        array_attribute(none)));
}

std::string Hlo::combiner(std::string_view operation, const std::string& element) {
  return region(Types(2, scalar_type(element)), "return",
                [&](const Values& pair) { return Values{binary(operation, pair[0], pair[1])}; });
}

}  // namespace weft::xla
