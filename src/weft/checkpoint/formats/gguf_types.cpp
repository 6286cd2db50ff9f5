#include "weft/checkpoint/formats/gguf_types.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "weft/base/dtype.h"
#include "weft/base/float16.h"

namespace weft {
namespace {

constexpr int64_t kGgufBlock = 32;

char* put_half(uint16_t bits, char* out) {
  std::memcpy(out, &bits, sizeof(bits));
  return out + sizeof(bits);
}

// The first of the greatest size, with its sign.
float extreme_of(std::span<const float> values) {
  float extreme = 0;
  for (const float value : values) extreme = std::abs(value) > std::abs(extreme) ? value : extreme;
  return extreme;
}

// A block is a float16 scale, and then each value as the nearest multiple of it. In four bits the
// extreme value is -8 times the scale, and the block's second half lies in the bytes' high halves.
void put_block(std::span<const float> block, GgufType type, char* out) {
  const float extreme = extreme_of(block);
  const float scale = type == GgufType::kQ8 ? std::abs(extreme) / 127 : extreme / -8;
  const float inverse = std::isfinite(1 / scale) ? 1 / scale : 0;
  out = put_half(float_to_float16(scale), out);
  if (type == GgufType::kQ8) {
    for (const float value : block) *out++ = static_cast<char>(std::lround(value * inverse));
    return;
  }
  const auto level = [&](float value) {
    return std::min(15, static_cast<int>(value * inverse + 8.5F));
  };
  for (int64_t i = 0; i < kGgufBlock / 2; ++i)
    out[i] = static_cast<char>(level(block[i]) | level(block[i + kGgufBlock / 2]) << 4);
}

void require_in_range(std::span<const float> values, GgufType type, std::string_view tensor) {
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    fail("{} has a weight that is not finite; convert an earlier checkpoint", tensor);
  if (type == GgufType::kF32 || type == GgufType::kBF16) return;
  const float extreme = extreme_of(values);
  const float levels = type == GgufType::kQ8 ? 127 : type == GgufType::kQ4 ? 8 : 1;
  if (fits_float16(extreme / levels)) return;
  throw Float16Overflow(fmt::format("{} has a weight of {}, which does not fit {}", tensor, extreme,
                                    facts_of(type).name));
}

}  // namespace

GgufTypeFacts facts_of(GgufType type) {
  switch (type) {
    case GgufType::kF32:
      break;
    case GgufType::kF16:
      return {"F16", 1, 2, 1};
    case GgufType::kBF16:
      return {"BF16", 1, 2, 32};
    case GgufType::kQ8:
      return {"Q8_0", kGgufBlock, 2 + kGgufBlock, 7};
    case GgufType::kQ4:
      return {"Q4_0", kGgufBlock, 2 + kGgufBlock / 2, 2};
  }
  return {"F32", 1, 4, 0};
}

std::string gguf_bytes(std::span<const float> values, GgufType type, std::string_view tensor) {
  require_in_range(values, type, tensor);
  const GgufTypeFacts facts = facts_of(type);
  std::string bytes(facts.bytes_for(std::ssize(values)), '\0');
  char* out = bytes.data();
  if (type == GgufType::kF32) {
    std::memcpy(out, values.data(), values.size_bytes());
  } else if (type == GgufType::kF16) {
    for (const float value : values) out = put_half(float_to_float16(value), out);
  } else if (type == GgufType::kBF16) {
    for (const float value : values) out = put_half(float_to_bfloat16(value), out);
  } else {
    for (size_t at = 0; at < values.size(); at += kGgufBlock, out += facts.block_bytes)
      put_block(values.subspan(at, kGgufBlock), type, out);
  }
  return bytes;
}

}  // namespace weft
