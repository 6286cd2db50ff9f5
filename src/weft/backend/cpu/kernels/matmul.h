#pragma once

#include <cstdint>

#include "weft/base/function_ref.h"

namespace weft::cpu {

// A dense row-major matrix, or the transpose of one.
struct Matrix {
  const float* data;
  bool transposed = false;
};

struct MatmulShape {
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

enum class Write { kReplace, kAdd };

// out[rows, columns] = or += a[rows, depth] b[depth, columns], on all threads.
void matmul(const MatmulShape& shape, Matrix a, Matrix b, float* out, Write write = Write::kReplace,
            bool is_in_bfloat16 = false);

struct Matmul {
  MatmulShape shape;  // Any of its sizes may be 0.
  Matrix a;
  Matrix b;
  float* out;
  bool has_fixed_order = false;  // Whatever its number of rows.
  bool is_in_bfloat16 = false;   // Its operands are rounded to that.
};

// Independent matmuls, on all threads.
void matmul_each(int64_t count, FunctionRef<Matmul(int64_t index)> product,
                 Write write = Write::kReplace);

}  // namespace weft::cpu
