// Numbers in the fields of 32-bit words.
#include <array>

#include "weft/backend/xla/hlo/builder.h"

namespace weft::xla {
namespace {

Value reinterpreted(Hlo& hlo, const Value& x, const std::string& element) {
  return hlo.op("bitcast_convert", {x}, x.type.of(element));
}

std::string integer_of_width(NumberFormat format) { return 'i' + std::to_string(bits_of(format)); }

// Where each field starts.
Value places(Hlo& hlo, NumberFormat format, const Type& fields) {
  return hlo.binary("multiply", hlo.iota(fields, std::ssize(fields.sizes) - 1), bits_of(format));
}

}  // namespace

std::string element_of(NumberFormat format) {
  constexpr std::array kElements = {"f32",      "bf16",   "i8",         "i8",
                                    "f8E4M3FN", "f8E5M2", "f8E4M3FNUZ", "f8E5M2FNUZ"};
  return kElements.at(static_cast<size_t>(format));
}

Value print_encode(Hlo& hlo, NumberFormat format, const Value& values) {
  Value bits = hlo.convert(values, element_of(format));
  if (!is_integer(format)) bits = reinterpreted(hlo, bits, integer_of_width(format));
  bits = hlo.convert(bits, "i32");
  const Sizes words(values.type.sizes.begin(), values.type.sizes.end() - 1);
  if (fields_in_word(format) == 1) return hlo.reshape(bits, words);
  bits = hlo.binary("and", bits, (int64_t{1} << bits_of(format)) - 1);
  bits = hlo.binary("shift_left", bits, places(hlo, format, bits.type));
  return hlo.op("reduce", {bits, hlo.splat(0, scalar_type("i32"))}, bits.type.sized(words),
                "dimensions = " + array_attribute({std::ssize(words)}),
                {hlo.combiner("or", "i32")});
}

Value print_decode(Hlo& hlo, NumberFormat format, const Value& words) {
  const int64_t spare = 32 - bits_of(format);
  Sizes sizes = words.type.sizes;
  sizes.push_back(fields_in_word(format));
  Value bits = hlo.broadcast(words, sizes, range(0, std::ssize(words.type.sizes)));
  const Value to_the_top =
      hlo.binary("subtract", hlo.splat(spare, bits.type), places(hlo, format, bits.type));
  bits = hlo.binary("shift_right_arithmetic", hlo.binary("shift_left", bits, to_the_top), spare);
  if (!is_integer(format))
    bits = reinterpreted(hlo, hlo.convert(bits, integer_of_width(format)), element_of(format));
  return hlo.convert(bits, "f32");
}

Value print_binade(Hlo& hlo, const Value& x) {
  constexpr int64_t kExponent = 0x7F800000;
  return reinterpreted(hlo, hlo.binary("and", reinterpreted(hlo, x, "i32"), kExponent), "f32");
}

}  // namespace weft::xla
