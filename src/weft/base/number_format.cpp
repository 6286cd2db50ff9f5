#include "weft/base/number_format.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "weft/base/dtype.h"

namespace weft {

FormatFacts facts_of(NumberFormat format) {
  constexpr double kLargestFloat = std::numeric_limits<float>::max();
  constexpr std::array<FormatFacts, 8> kFacts = {{{"float32", kLargestFloat, 23, -126},
                                                  {"bfloat16", kLargestFloat, 7, -126},
                                                  {"int8", 127},
                                                  {"int4", 7},
                                                  {"float8_e4m3fn", 448, 3, -6},
                                                  {"float8_e5m2", 57344, 2, -14},
                                                  {"float8_e4m3fnuz", 240, 3, -7},
                                                  {"float8_e5m2fnuz", 57344, 2, -15}}};
  return kFacts.at(static_cast<size_t>(format));
}

uint32_t to_field(NumberFormat format, float value) {
  if (format == NumberFormat::kFloat32) return std::bit_cast<uint32_t>(value);
  if (format == NumberFormat::kBFloat16) return float_to_bfloat16(value);
  if (std::isnan(value)) return 0;  // Its scale is not a number either.
  if (is_integer(format)) return static_cast<int32_t>(value) & ((1U << bits_of(format)) - 1);
  constexpr float kLeastNormal = 0x1p-6F;
  constexpr uint32_t kBiasDifference = (127 - 7) << 3;
  const float size = std::abs(value);
  const uint32_t bits = size < kLeastNormal
                            ? static_cast<uint32_t>(size * 8 / kLeastNormal)
                            : (std::bit_cast<uint32_t>(size) >> 20) - kBiasDifference;
  return bits | (std::signbit(value) ? 0x80 : 0);
}

void to_fields(NumberFormat format, const float* values, int64_t count, uint32_t* fields) {
  if (format == NumberFormat::kFloat32) {
    std::memcpy(fields, values, count * sizeof(float));
  } else if (format == NumberFormat::kBFloat16) {
    for (int64_t i = 0; i < count; ++i) fields[i] = float_to_bfloat16(values[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) fields[i] = to_field(format, values[i]);
  }
}

float from_field(NumberFormat format, uint32_t word, int field) {
  const int bits = bits_of(format);
  const uint32_t on_top = word >> (bits * field) << (32 - bits);
  if (is_integer(format)) return static_cast<float>(static_cast<int32_t>(on_top) >> (32 - bits));
  return is_scaled(format) ? float8_to_float(on_top >> 24) : std::bit_cast<float>(on_top);
}

}  // namespace weft
