#include "weft/base/arithmetic.h"

#include "weft/base/error.h"

namespace weft {

int64_t checked_product(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product > kMaxSize || product < -kMaxSize) {
    fail("a size of {} x {} is past the limit of 2^56; use smaller dimensions", a, b);
  }
  return product;
}

}  // namespace weft
