// Rounds a packed matrix to its screen.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/kernels/dequantize.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/base/random.h"

namespace weft::cpu {
namespace {

using PanelLine = std::array<float, kLineWords>;

class ScreenWriter {
 public:
  ScreenWriter(const PackedLayout& layout, const Arguments& args)
      : matrix_{layout, args.in<int32_t>(0)},
        screen_(layout),
        depth_(layout.depth),
        words_(args.out<uint32_t>(0)),
        floats_(args.out(0)),
        scratch_(args.scratch()) {}

  // Each worker's panel, and then a norm for each panel.
  static int64_t scratch_floats(const PackedLayout& layout) {
    return thread_count() * layout.depth * kLineWords + layout.panels();
  }

  void write() const {
    describe_depths();
    const std::span norms(scratch_ + thread_count() * depth_ * kLineWords, screen_.codes.panels());
    parallel_stretches(std::ssize(norms), [&](int64_t panel, int worker) {
      norms[panel] = write_panel(panel, scratch_ + worker * depth_ * kLineWords);
    });
    floats_[screen_.largest_norm()] = std::ranges::max(norms);
  }

 private:
  int64_t columns_in(int64_t panel) const {
    return std::min(kLineWords, screen_.codes.columns - panel * kLineWords);
  }

  // Trained embeddings share a large mean, and the largest activations meet the depths that vary
  // least. Any centres and spreads give true bounds, so a sample of the columns will do.
  void describe_depths() const {
    constexpr int64_t kSampledPanels = 64;
    float* const centres = floats_ + screen_.centres();
    float* const spreads = floats_ + screen_.spreads();
    std::fill_n(centres, depth_, 0.0F);
    std::fill_n(spreads, depth_, 0.0F);
    float count = 0;
    const int64_t panels = screen_.codes.panels();
    for (int64_t panel = 0; panel < panels; panel += ceil_div(panels, kSampledPanels)) {
      dequantize(matrix_, panel, 0, columns_in(panel), scratch_, 1, depth_);
      for (int64_t column = 0; column < columns_in(panel); ++column) {
        ++count;
        for (int64_t k = 0; k < depth_; ++k) {  // Welford's method.
          const float weight = scratch_[column * depth_ + k];
          const float deviation = weight - centres[k];
          centres[k] += deviation / count;
          spreads[k] += deviation * (weight - centres[k]);
        }
      }
    }
    const float least =
        std::accumulate(spreads, spreads + depth_, 1e-20F) / (1e4F * static_cast<float>(depth_));
    for (int64_t k = 0; k < depth_; ++k) {
      spreads[k] = std::sqrt(std::max(spreads[k], least) / count);
      floats_[screen_.dithers() + k] = random_uniform({}, k);
    }
  }

  // Returns the largest norm in units of the scale, or infinity if a weight is not finite.
  float write_panel(int64_t panel, float* values) const {
    constexpr float kLargestCode = 7.5F;
    dequantize(matrix_, panel, 0, kLineWords, values, kLineWords, 1);
    PanelLine peaks = {};
    PanelLine squares = {};
    for (int64_t k = 0; k < depth_; ++k) {
      const float centre = floats_[screen_.centres() + k];
      const float inverse = 1 / floats_[screen_.spreads() + k];
      float* const line = values + k * kLineWords;
#pragma omp simd
      for (int64_t lane = 0; lane < kLineWords; ++lane) {
        const float value = line[lane] = (line[lane] - centre) * inverse;
        const float peak = peaks[lane];
        peaks[lane] = std::abs(value) > peak ? std::abs(value) : peak;
        squares[lane] += value * value;
      }
    }
    const int64_t top = panel * screen_.codes.rows() * kLineWords;
    PanelLine inverses;
    float largest = 0;
    for (int64_t lane = 0; lane < kLineWords; ++lane) {
      floats_[top + lane] = std::max(peaks[lane], 1e-15F) / kLargestCode;
      inverses[lane] = 1 / floats_[top + lane];
      const float norm = std::sqrt(squares[lane]) * inverses[lane];
      if (lane < columns_in(panel))
        largest = std::isfinite(norm) ? std::max(largest, norm) : INFINITY;
    }
    write_codes(values, inverses, words_ + top + kLineWords);
    return largest;
  }

  // The dither is subtractive, which makes the errors uniform and independent for any weights.
  void write_codes(const float* values, const PanelLine& inverses, uint32_t* words) const {
    constexpr int64_t kCodesInWord = fields_in_word(NumberFormat::kInt4);
    std::fill_n(words, screen_.codes.code_rows() * kLineWords, 0);
    for (int64_t k = 0; k < depth_; ++k) {
      const float to_unsigned = 8.5F - floats_[screen_.dithers() + k];
      uint32_t* const line = words + k / kCodesInWord * kLineWords;
      const auto shift = static_cast<uint32_t>(k % kCodesInWord * 4);
#pragma omp simd
      for (int64_t lane = 0; lane < kLineWords; ++lane) {
        const float code = values[k * kLineWords + lane] * inverses[lane] + to_unsigned;
        line[lane] |= static_cast<uint32_t>(static_cast<int32_t>(code < 15 ? code : 15) ^ 8)
                      << shift;
      }
    }
  }

  PackedMatrix matrix_;
  ScreenLayout screen_;
  int64_t depth_;
  uint32_t* words_;
  float* floats_;  // The same memory.
  float* scratch_;
};

}  // namespace

CompiledKernel make_kernel(const op::Screen& op, const Node& /*node*/) {
  return {[layout = op.layout](const Arguments& args) { ScreenWriter(layout, args).write(); },
          {},
          scratch_of("a screen's panels", ScreenWriter::scratch_floats(op.layout) * kElementBytes)};
}

}  // namespace weft::cpu
