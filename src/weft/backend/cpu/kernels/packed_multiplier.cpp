#include "weft/backend/cpu/kernels/packed_multiplier.h"

#include <algorithm>
#include <array>

#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/typed.h"

namespace weft::cpu {

PackedMultiplier::PackedMultiplier(const PackedLayout& layout, bool narrows_activations,
                                   int64_t most_rows)
    : layout_(layout), most_rows_(most_rows), threads_(thread_count()) {
  const std::vector<NarrowKernels> kernels = narrow_kernels(layout_);
  if (narrows_activations && !kernels.empty()) narrow_ = kernels[0];
}

int64_t PackedMultiplier::worker_floats() const {
  return narrow_ ? kNarrowRows * kNarrowColumns : kBlockFloats + kStripRows * kStripColumns;
}

Workspace PackedMultiplier::scratch() const {
  const int64_t narrowed = narrow_ ? most_rows_ * groups() * int64_t{sizeof(ActivationGroup)} : 0;
  return scratch_of("a packed matmul's blocks",
                    threads_ * worker_floats() * int64_t{sizeof(float)} + narrowed);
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

void PackedMultiplier::for_each_tile(int64_t rows, int64_t block, std::span<const int32_t> panels,
                                     float* scratch,
                                     FunctionRef<void(const Tile&)> multiply) const {
  const int64_t all = layout_.panels();
  const int64_t share = panels.empty() ? panels_in_task(rows) : 1;
  const int64_t across = panels.empty() ? ceil_div(all, share) : std::ssize(panels);
  parallel_stretches(ceil_div(rows, block) * across, [&](int64_t task, int worker) {
    const int64_t row = task / across * block;
    const int64_t panel = panels.empty() ? task % across * share : panels[task % across];
    multiply({row, std::min(block, rows - row), panel, std::min(all, panel + share),
              scratch + worker * worker_floats()});
  });
}

void PackedMultiplier::multiply_widened(const float* x, int64_t rows, const PackedMatrix& matrix,
                                        float* out, float* scratch,
                                        std::span<const int32_t> panels) const {
  for_each_tile(rows, kStripRows, panels, scratch, [&](const Tile& tile) {
    decoding_simd().multiply(x + tile.row * layout_.depth, tile.rows, matrix, tile.first_panel,
                             tile.end_panel, out + tile.row * layout_.columns, tile.scratch);
  });
}

void PackedMultiplier::narrow_row(const float* x, ActivationGroup* groups, int64_t stride) const {
  narrow_->narrow(x, layout_.depth, groups, stride);
}

void PackedMultiplier::narrow_row(const BFloat16* x, ActivationGroup* groups,
                                  int64_t stride) const {
  alignas(64) std::array<float, 1024> wide;
  for (int64_t first = 0; first < layout_.depth; first += std::ssize(wide)) {
    const int64_t count = std::min(std::ssize(wide), layout_.depth - first);
    typed_simd<BFloat16>().widen(x + first, 1, wide.data(), count);
    narrow_->narrow(wide.data(), count, groups + first / group_depth(layout_.format) * stride,
                    stride);
  }
}

// The activations lie in blocks of rows, each as [groups, rows].
template <typename T>
void PackedMultiplier::multiply_narrowed(const T* x, int64_t rows, const PackedMatrix& matrix,
                                         float* out, float* scratch,
                                         std::span<const int32_t> panels) const {
  auto* const narrowed = reinterpret_cast<ActivationGroup*>(scratch + threads_ * worker_floats());
  // Eight rows fill whole cache lines.
  parallel_ranges(rows, round_up(rows_per_task(layout_.depth), 8), [&](int64_t row, int64_t end) {
    for (; row < end; ++row) {
      const int64_t first = row - row % kNarrowRows;
      narrow_row(x + row * layout_.depth, narrowed + first * groups() + row - first,
                 std::min(kNarrowRows, rows - first));
    }
  });
  for_each_tile(rows, kNarrowRows, panels, scratch, [&](const Tile& tile) {
    narrow_->multiply(narrowed + tile.row * groups(), tile.rows, matrix, tile.first_panel,
                      tile.end_panel, out + tile.row * layout_.columns, tile.scratch);
  });
}

void PackedMultiplier::operator()(const float* x, int64_t rows, const int32_t* words, float* out,
                                  std::byte* scratch, std::span<const int32_t> panels) const {
  auto* const floats = reinterpret_cast<float*>(scratch);
  narrow_ ? multiply_narrowed(x, rows, {layout_, words}, out, floats, panels)
          : multiply_widened(x, rows, {layout_, words}, out, floats, panels);
}

void PackedMultiplier::round(std::span<float> x) const {
  if (!narrow_) return;
  const int64_t depth = group_depth(layout_.format);
  for (int64_t first = 0; first < std::ssize(x); first += depth) {
    const int64_t count = std::min(depth, std::ssize(x) - first);
    ActivationGroup group = {};
    std::array<float, group_depth(NumberFormat::kInt8)> rounded;
    narrow_->narrow(&x[first], count, &group, 1);
    widen_group(group, layout_.format, rounded.data());
    std::copy_n(rounded.begin(), count, &x[first]);
  }
}

void PackedMultiplier::operator()(const BFloat16* x, int64_t rows, const int32_t* words, float* out,
                                  std::byte* scratch) const {
  multiply_narrowed(x, rows, {layout_, words}, out, reinterpret_cast<float*>(scratch), {});
}

}  // namespace weft::cpu
