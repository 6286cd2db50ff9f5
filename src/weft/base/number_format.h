#pragma once

#include <cstdint>
#include <string_view>

namespace weft {

// How a number is held in a field of a 32-bit word, or rounded for a matmul. The floats of eight
// bits have no infinity; AMD's two have an exponent that is one lower, and no negative zero.
enum class NumberFormat { kFloat32, kBFloat16, kInt8, kInt4, kE4M3, kE5M2, kAmdE4M3, kAmdE5M2 };

constexpr int bits_of(NumberFormat format) {
  if (format == NumberFormat::kFloat32) return 32;
  return format == NumberFormat::kBFloat16 ? 16 : format == NumberFormat::kInt4 ? 4 : 8;
}

constexpr int fields_in_word(NumberFormat format) { return 32 / bits_of(format); }

constexpr bool is_integer(NumberFormat format) {
  return format == NumberFormat::kInt8 || format == NumberFormat::kInt4;
}

// Whether its values mean something only with a scale.
constexpr bool is_scaled(NumberFormat format) { return bits_of(format) <= 8; }

struct FormatFacts {
  std::string_view name;
  double largest;
  int fraction_bits = 0;
  int least_exponent = 0;  // Of a normal float.
};

FormatFacts facts_of(NumberFormat format);

// A value that the format holds exactly, as a field's bits, and back. bfloat16 rounds. Of the
// floats of eight bits, only E4M3 is ever stored.
uint32_t to_field(NumberFormat format, float value);
void to_fields(NumberFormat format, const float* values, int64_t count, uint32_t* fields);
float from_field(NumberFormat format, uint32_t word, int field);

}  // namespace weft
