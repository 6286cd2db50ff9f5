#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "weft/graph/packed_layout.h"

namespace weft {

// A tensor's elements, in their order, as matrices that take vectors of `depth` to `columns`.
struct MatrixForm {
  int64_t depth;
  int64_t columns;
  bool is_transposed;  // Each is [columns, depth].

  int64_t elements() const { return depth * columns; }
  int64_t index(int64_t k, int64_t column) const {
    return is_transposed ? column * depth + k : k * columns + column;
  }
  bool operator==(const MatrixForm&) const = default;
};

struct StoredQuantization {
  NumberFormat format;
  MatrixForm form;

  int64_t groups_in_column() const {
    return format == NumberFormat::kInt4 ? ceil_div(form.depth, kGroupDepth) : 0;
  }
  int64_t matrix_bytes() const;
};

// A matrix of int8 or int4, which PackedLayout gives the meaning of. Each column is in one run.
struct QuantizedMatrix {
  struct Group {
    int8_t step;
    int8_t offset;
  };

  // Of zeros.
  explicit QuantizedMatrix(const StoredQuantization& of);
  // As a checkpoint holds it.
  QuantizedMatrix(const StoredQuantization& of, std::span<const std::byte> bytes);
  std::vector<std::byte> to_bytes() const;

  float at(int64_t k, int64_t column) const;
  // In the tensor's order.
  std::vector<float> values() const;

  StoredQuantization kind;
  std::vector<float> scales;
  std::vector<Group> groups;
  std::vector<int8_t> codes;
};

}  // namespace weft
