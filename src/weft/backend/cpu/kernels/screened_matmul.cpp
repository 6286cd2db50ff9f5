// A matmul of which only each row's largest result is wanted. The screen gives every result an
// upper bound, and a panel of the matrix itself is read only if its bound reaches the best so far.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "weft/backend/cpu/kernels/packed_multiplier.h"
#include "weft/backend/cpu/parallel.h"

namespace weft::cpu {
namespace {

// A sum of independent uniform errors passes z standard deviations with a chance under
// exp(-z * z / 2), which for this is 1.3e-14.
constexpr double kScreenDeviations = 8;
constexpr float kScreenedOut = -1e9F;
constexpr int64_t kWordColumns = 32;

class ScreenedMatmul {
 public:
  enum Operand { kActivations, kMatrix, kScreen, kBarred };

  ScreenedMatmul(const op::ScreenedDot& op, int64_t rows)
      : screen_(op.matrix.layout),
        depth_(screen_.codes.depth),
        columns_(screen_.codes.columns),
        ranked_(std::min(op.ranked, columns_)),
        ceiling_(op.ceiling),
        exact_(op.matrix.layout, op.matrix.narrows_activations, rows),
        coarse_(screen_.codes, true, rows),
        rows_(rows, {.bounds = std::vector<float>(screen_.codes.panels())}),
        spread_x_(rows * depth_),
        rounded_x_(depth_) {}

  Workspace scratch() const {
    return scratch_of("a screened matmul's blocks",
                      std::max(exact_.scratch().bytes, coarse_.scratch().bytes));
  }

  void operator()(const Arguments& args) {
    const auto multiply = [&](std::span<const int32_t> panels) {
      exact_(args.in(kActivations), std::ssize(rows_), args.in<int32_t>(kMatrix), args.out(0),
             args.scratch_bytes, panels);
    };
    for (int64_t row = 0; row < std::ssize(rows_); ++row) {
      // What is not finite must reach the results.
      if (!prepare(args, row)) return multiply({});
    }
    bound_panels(args);
    unread_.resize(ceil_div(ranked_, kLineWords));
    std::iota(unread_.begin(), unread_.end(), 0);
    // The highest bounds go first, since their results rule most of the others out.
    for (int64_t most = 16; !unread_.empty(); most *= 16) {
      const std::span<const int32_t> panels = most_promising(most);
      multiply(panels);
      note_results(args.out(0), panels);
      unread_.resize(unread_.size() - panels.size());
      std::erase_if(unread_, [&](int32_t panel) { return is_ruled_out(panel); });
    }
  }

 private:
  // A result is at most: shared + the screen's result + the column's scale * margin.
  struct Row {
    // A bit for each of the panel's columns.
    uint32_t barred_lanes(int64_t panel) const {
      const int64_t first = panel * kLineWords;
      return barred[first / kWordColumns] >> (first % kWordColumns) & ((1U << kLineWords) - 1);
    }

    float shared = 0;
    float margin = 0;
    float best = 0;             // Of its results so far.
    std::vector<float> bounds;  // Of each panel.
    const uint32_t* barred = nullptr;
  };

  // Finds the activations for the screen, and the terms of the bound. False unless it is finite.
  bool prepare(const Arguments& args, int64_t row) {
    const float* const screen = args.in(kScreen);
    const std::span x(&spread_x_[row * depth_], depth_);
    std::copy_n(args.in(kActivations) + row * depth_, depth_, x.begin());
    exact_.round(x);
    double centred = 0;
    double centred_sizes = 0;
    for (int64_t k = 0; k < depth_; ++k) {
      const double term = double{x[k]} * screen[screen_.centres() + k];
      centred += term;
      centred_sizes += std::abs(term);
      rounded_x_[k] = x[k] *= screen[screen_.spreads() + k];
    }
    coarse_.round(rounded_x_);
    double dithered = 0;
    double squares = 0;
    double missed_squares = 0;
    for (int64_t k = 0; k < depth_; ++k) {
      const double rounded = rounded_x_[k];
      dithered += rounded * screen[screen_.dithers() + k];
      squares += rounded * rounded;
      missed_squares += (x[k] - rounded) * (x[k] - rounded);
    }
    // Cauchy-Schwarz bounds the effects of rounding the activations, and of float32's sums.
    const double sums_error = static_cast<double>(depth_ + 16) * 0x1p-23;
    const double rounding = screen[screen_.largest_norm()] *
                            (std::sqrt(missed_squares) + sums_error * std::sqrt(squares));
    Row& own = rows_[row];
    own.shared = static_cast<float>(centred + sums_error * centred_sizes);
    own.margin =
        static_cast<float>(dithered + kScreenDeviations * std::sqrt(squares / 12) + rounding);
    own.best = -INFINITY;
    own.barred = reinterpret_cast<const uint32_t*>(args.in<int32_t>(kBarred)) +
                 row * ceil_div(columns_, kWordColumns);
    return std::isfinite(own.shared + own.margin);
  }

  // It leaves every result screened out.
  void bound_panels(const Arguments& args) {
    coarse_(spread_x_.data(), std::ssize(rows_), args.in<int32_t>(kScreen), args.out(0),
            args.scratch_bytes);
    const PackedMatrix codes = {screen_.codes, args.in<int32_t>(kScreen)};
    parallel_rows(screen_.codes.panels(), std::ssize(rows_) * kLineWords, [&](int64_t panel) {
      constexpr int64_t kPanelsAhead = 16;
      __builtin_prefetch(codes.scales(panel + kPanelsAhead));
      const float* const scales = codes.scales(panel);
      const int64_t lanes = std::min(kLineWords, columns_ - panel * kLineWords);
      float* results = args.out(0) + panel * kLineWords;
      for (Row& row : rows_) {
        float peak = -INFINITY;
        if (const uint32_t barred = row.barred_lanes(panel); barred != 0) {
          for (int64_t lane = 0; lane < lanes; ++lane)
            results[lane] = (barred >> lane & 1) != 0 ? -INFINITY : results[lane];
        }
#pragma omp simd reduction(max : peak)
        for (int64_t lane = 0; lane < lanes; ++lane)
          peak = std::max(peak, results[lane] + scales[lane] * row.margin);
        row.bounds[panel] = row.shared + peak;
        std::fill_n(results, lanes, kScreenedOut);
        results += columns_;
      }
    });
  }

  // Moves up to so many for each row to the end of the unread panels.
  std::span<const int32_t> most_promising(int64_t most) {
    auto end = unread_.end();
    for (const Row& row : rows_) {
      const auto first = end - std::min(most, end - unread_.begin());
      std::nth_element(unread_.begin(), first, end,
                       [&](int32_t a, int32_t b) { return row.bounds[a] < row.bounds[b]; });
      end = first;
    }
    return {end, unread_.end()};
  }

  void note_results(const float* results, std::span<const int32_t> panels) {
    for (Row& row : rows_) {
      for (const int64_t panel : panels) {
        const int64_t first = panel * kLineWords;
        const uint32_t barred = row.barred_lanes(panel);
        for (int64_t lane = 0; lane < std::min(kLineWords, ranked_ - first); ++lane) {
          if ((barred >> lane & 1) == 0) row.best = std::max(row.best, results[first + lane]);
        }
      }
      results += columns_;
    }
  }

  bool is_ruled_out(int32_t panel) const {
    return std::ranges::all_of(rows_, [&](const Row& row) {
      return std::max(row.bounds[panel], kScreenedOut) < std::min(row.best, ceiling_);
    });
  }

  ScreenLayout screen_;
  int64_t depth_;
  int64_t columns_;
  int64_t ranked_;
  float ceiling_;
  PackedMultiplier exact_;
  PackedMultiplier coarse_;
  std::vector<Row> rows_;
  std::vector<float> spread_x_;
  std::vector<float> rounded_x_;
  std::vector<int32_t> unread_;  // The panels that could still hold a row's largest result.
};

}  // namespace

CompiledKernel make_kernel(const op::ScreenedDot& op, const Node& node) {
  const ScreenedMatmul multiply(op, node.inputs[0].shape().elements() / op.matrix.layout.depth);
  return {multiply, {}, multiply.scratch()};
}

}  // namespace weft::cpu
