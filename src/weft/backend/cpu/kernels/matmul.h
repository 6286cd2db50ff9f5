#pragma once

#include <cstddef>
#include <cstdint>

#include "weft/base/dtype.h"
#include "weft/base/function_ref.h"

namespace weft::cpu {

// A dense row-major matrix, or the transpose of one.
struct Matrix {
  const void* data;
  bool transposed = false;
  DType dtype = DType::kFloat32;

  Matrix after(int64_t elements) const {
    return {static_cast<const std::byte*>(data) + elements * size_of(dtype), transposed, dtype};
  }
};

struct MatmulResult {
  void* data;
  DType dtype = DType::kFloat32;

  MatmulResult after(int64_t elements) const {
    return {static_cast<std::byte*>(data) + elements * size_of(dtype), dtype};
  }
};

struct MatmulShape {
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

enum class Write { kReplace, kAdd };

// out[rows, columns] = or += a[rows, depth] b[depth, columns], on all threads. If one operand is
// bfloat16, the other is rounded to that too, and the result may be bfloat16. Sums are float32.
void matmul(const MatmulShape& shape, Matrix a, Matrix b, MatmulResult out,
            Write write = Write::kReplace);

struct Matmul {
  MatmulShape shape;  // Any of its sizes may be 0.
  Matrix a;
  Matrix b;
  MatmulResult out;
  bool has_fixed_order = false;  // Whatever its number of rows.

  bool is_in_bfloat16() const { return a.dtype == DType::kBFloat16 || b.dtype == DType::kBFloat16; }
};

// Independent matmuls, on all threads.
void matmul_each(int64_t count, FunctionRef<Matmul(int64_t index)> product,
                 Write write = Write::kReplace);

}  // namespace weft::cpu
