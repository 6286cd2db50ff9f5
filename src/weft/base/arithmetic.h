#pragma once

#include <cstdint>

namespace weft {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

// Leaves room to add sizes, and to turn them into bytes.
inline constexpr int64_t kMaxSize = int64_t{1} << 56;

// a * b for sizes that come from users. Throws Error past kMaxSize.
int64_t checked_product(int64_t a, int64_t b);

}  // namespace weft
