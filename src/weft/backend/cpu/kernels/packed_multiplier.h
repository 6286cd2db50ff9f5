#pragma once

#include <optional>
#include <span>

#include "weft/backend/cpu/bfloat16.h"
#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/simd/narrow.h"
#include "weft/base/function_ref.h"

namespace weft::cpu {

// Shares a matmul with packed weights out among the threads. A row's result depends on no other.
class PackedMultiplier {
 public:
  PackedMultiplier(const PackedLayout& layout, bool narrows_activations, int64_t most_rows);

  Workspace scratch() const;
  // out[rows, columns] = x[rows, depth] times the matrix at `words`. Given `panels`, it writes only
  // their columns.
  void operator()(const float* x, int64_t rows, const int32_t* words, float* out,
                  std::byte* scratch, std::span<const int32_t> panels = {}) const;
  // Rounds one row of activations as the matmul would.
  void round(std::span<float> x) const;
  // Only if it narrows them can the activations be bfloat16.
  bool narrows() const { return narrow_.has_value(); }
  void operator()(const BFloat16* x, int64_t rows, const int32_t* words, float* out,
                  std::byte* scratch) const;

 private:
  // One task's part of the result.
  struct Tile {
    int64_t row;
    int64_t rows;
    int64_t first_panel;
    int64_t end_panel;
    float* scratch;
  };

  int64_t groups() const { return ceil_div(layout_.depth, group_depth(layout_.format)); }
  int64_t worker_floats() const;
  int64_t panels_in_task(int64_t rows) const;
  void for_each_tile(int64_t rows, int64_t block, std::span<const int32_t> panels, float* scratch,
                     FunctionRef<void(const Tile&)> multiply) const;
  void multiply_widened(const float* x, int64_t rows, const PackedMatrix& matrix, float* out,
                        float* scratch, std::span<const int32_t> panels) const;
  void narrow_row(const float* x, ActivationGroup* groups, int64_t stride) const;
  void narrow_row(const BFloat16* x, ActivationGroup* groups, int64_t stride) const;
  template <typename T>
  void multiply_narrowed(const T* x, int64_t rows, const PackedMatrix& matrix, float* out,
                         float* scratch, std::span<const int32_t> panels) const;

  PackedLayout layout_;
  int64_t most_rows_;
  int threads_;
  std::optional<NarrowKernels> narrow_;  // Without them, the weights are widened to float32.
};

}  // namespace weft::cpu
