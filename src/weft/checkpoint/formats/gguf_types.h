#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "weft/base/error.h"

// How GGUF stores numbers.
namespace weft {

// With ggml's codes. kQ8 and kQ4 are its Q8_0 and Q4_0.
enum class GgufType : uint32_t { kF32 = 0, kF16 = 1, kQ4 = 2, kQ8 = 8, kBF16 = 30 };

struct GgufTypeFacts {
  std::string_view name;
  int64_t block_values;  // A row must be whole blocks.
  int64_t block_bytes;
  uint32_t file_type;  // The general.file_type of a model that is mostly of this type.

  int64_t bytes_for(int64_t values) const { return values / block_values * block_bytes; }
};

GgufTypeFacts facts_of(GgufType type);

class Float16Overflow : public Error {
 public:
  using Error::Error;
};

// The bytes of whole blocks of a tensor, which errors name. Throws if a value is not finite, and
// Float16Overflow if the type would make it infinite.
std::string gguf_bytes(std::span<const float> values, GgufType type, std::string_view tensor);

}  // namespace weft
