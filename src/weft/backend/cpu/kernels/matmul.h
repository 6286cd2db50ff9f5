#pragma once

#include <cstdint>

namespace weft::cpu {

// A dense row-major matrix, or the transpose of one.
struct Matrix {
  const float* data;
  bool transposed = false;
};

struct ProductShape {
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

enum class Write { kReplace, kAdd };

// out[rows, columns] = or += a[rows, depth] b[depth, columns], on all threads.
void matmul(const ProductShape& shape, Matrix a, Matrix b, float* out,
            Write write = Write::kReplace);

}  // namespace weft::cpu
