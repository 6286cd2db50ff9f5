#include "weft/backend/cpu/kernels/packed_multiplier.h"

#include <algorithm>

#include "weft/backend/cpu/parallel.h"

namespace weft::cpu {

PackedMultiplier::PackedMultiplier(const op::Unpack& weights, int64_t most_rows)
    : layout_(weights.layout), most_rows_(most_rows), threads_(thread_count()) {
  const std::vector<NarrowKernels> kernels = narrow_kernels(layout_.format);
  if (weights.narrows_activations && !kernels.empty()) narrow_ = kernels[0];
}

int64_t PackedMultiplier::worker_floats() const {
  return narrow_ ? kNarrowRows * kNarrowColumns : kBlockFloats + kStripRows * kStripColumns;
}

Workspace PackedMultiplier::scratch() const {
  const int64_t narrowed = narrow_ ? most_rows_ * groups() * int64_t{sizeof(ActivationGroup)} : 0;
  return scratch_of("a packed matmul's blocks",
                    threads_ * worker_floats() * int64_t{sizeof(float)} + narrowed);
}

void PackedMultiplier::operator()(const float* x, int64_t rows, const int32_t* words, float* out,
                                  std::byte* scratch) const {
  auto* const floats = reinterpret_cast<float*>(scratch);
  narrow_ ? multiply_narrowed(x, rows, {layout_, words}, out, floats)
          : multiply_widened(x, rows, {layout_, words}, out, floats);
}

// Few rows wait on memory, so each thread gets one long stretch of it. Many rows get short ones, so
// that a thread that falls behind takes fewer.
int64_t PackedMultiplier::panels_in_task(int64_t rows) const {
  constexpr int64_t kLeastWork = int64_t{1} << 15;
  constexpr int64_t kManyRows = 32;
  constexpr int64_t kManyPanels = 128;
  if (rows * layout_.depth * layout_.columns < kLeastWork) return layout_.panels();
  if (rows > kManyRows) return kStripPanels;
  const int64_t tasks = round_up(ceil_div(layout_.panels(), kManyPanels), threads_);
  return round_up(ceil_div(layout_.panels(), tasks), kNarrowPanels);
}

void PackedMultiplier::multiply_widened(const float* x, int64_t rows, const PackedMatrix& matrix,
                                        float* out, float* scratch) const {
  const int64_t panels = layout_.panels();
  const int64_t share = panels_in_task(rows);
  const int64_t across = ceil_div(panels, share);
  parallel_tasks(ceil_div(rows, kStripRows) * across, [&](int64_t task, int worker) {
    const int64_t row = task / across * kStripRows;
    const int64_t panel = task % across * share;
    decoding_simd().multiply(x + row * layout_.depth, std::min(kStripRows, rows - row), matrix,
                             panel, std::min(panels, panel + share), out + row * layout_.columns,
                             scratch + worker * worker_floats());
  });
}

// The activations lie in blocks of rows, each as [groups, rows].
void PackedMultiplier::multiply_narrowed(const float* x, int64_t rows, const PackedMatrix& matrix,
                                         float* out, float* scratch) const {
  auto* const narrowed = reinterpret_cast<ActivationGroup*>(scratch + threads_ * worker_floats());
  const int64_t block = std::min(rows, kNarrowRows);
  const auto rows_from = [&](int64_t first) { return std::min(block, rows - first); };
  // Eight rows fill whole cache lines.
  parallel_ranges(rows, round_up(rows_per_task(layout_.depth), 8), [&](int64_t row, int64_t end) {
    for (; row < end; ++row) {
      const int64_t first = row - row % block;
      narrow_->narrow(x + row * layout_.depth, layout_.depth,
                      narrowed + first * groups() + row % block, rows_from(first));
    }
  });
  const int64_t panels = layout_.panels();
  const int64_t share = panels_in_task(rows);
  const int64_t across = ceil_div(panels, share);
  parallel_tasks(ceil_div(rows, block) * across, [&](int64_t task, int worker) {
    const int64_t row = task / across * block;
    const int64_t panel = task % across * share;
    narrow_->multiply(narrowed + row * groups(), rows_from(row), matrix, panel,
                      std::min(panels, panel + share), out + row * layout_.columns,
                      scratch + worker * worker_floats());
  });
}

}  // namespace weft::cpu
