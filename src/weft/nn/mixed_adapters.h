#pragma once

#include <map>
#include <optional>

#include "weft/nn/scope.h"

// Several LoRA adapters in one batch of decoding, of which each row takes one or none.

namespace weft {

// What all the adapters have for one stack of weights. An adapter of rank r has r rows of `down`
// and of `up` for each layer, so none is padded to another's rank.
struct AdapterTables {
  // `choices` is the number of layers times one more than the number of adapters.
  static AdapterTables declare(const Parameter& weight, int64_t choices, int64_t largest_rank,
                               int64_t rows, DType dtype);

  Tensor picks;  // [choices, largest rank]: the rows of a layer's adapter, and then -1s.
  Tensor down;   // [rows, inputs]
  Tensor up;     // [rows, outputs], times alpha / rank.
};

struct MixedAdapters {
  int64_t count = 0;
  std::map<std::string, AdapterTables> tables;  // By their weight's buffer.
  Tensor chosen;                                // Each row's adapter, counted from 1.
};

// The rows' adapters of one layer's weight, while a model is traced. Every device does all of their
// work, which is small and then needs no collective of its own.
class RowAdapters {
 public:
  // For the scope's "kernel". Nothing unless some adapter changes it.
  static std::optional<RowAdapters> of(const Scope& scope);

  // What they add to the matmul that maps the axes `from` of `x` to `to`.
  Tensor added(const Tensor& x, const Axes& from, const Shape& to) const;
  // The same for a kernel [inputs, heads, outputs], where each of the heads of `x` meets only its
  // own matrix: from the inputs to the outputs, or if `is_transposed` back.
  Tensor added_by_head(const Tensor& x, Axis heads, Axis from, Dim to, bool is_transposed) const;

 private:
  RowAdapters(AdapterTables tables, Tensor picks)
      : tables_(std::move(tables)), picks_(std::move(picks)) {}

  AdapterTables tables_;
  Tensor picks_;
};

}  // namespace weft
