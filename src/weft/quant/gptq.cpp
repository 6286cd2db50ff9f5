#include "weft/quant/gptq.h"

#include <dnnl.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "weft/backend/host.h"
#include "weft/base/error.h"

namespace weft {
namespace {

constexpr int64_t kBlock = 64;
constexpr int64_t kMatmulSide = 144;  // Of one task.

void require_success(dnnl_status_t status) {
  if (status != dnnl_success)
    fail("oneDNN failed with status {} while quantizing", static_cast<int>(status));
}

}  // namespace

Gptq::Gptq(int64_t depth, std::vector<float> moments)
    : depth_(depth), order_(depth), lower_(depth * depth) {
  constexpr float kDamping = 0.02F;  // Keeps it from trusting what few inputs show.
  const auto own = [&](int64_t k) { return moments[k * depth + k]; };
  std::iota(order_.begin(), order_.end(), 0);
  float mean = 1e-20F;
  for (const int64_t k : order_) mean += own(k) / static_cast<float>(depth);
  if (!std::isfinite(mean))
    fail("the model's activations are not finite, so it cannot be calibrated");
  std::ranges::stable_sort(order_, {}, own);
  for (int64_t i = 0; i < depth; ++i) {
    for (int64_t j = 0; j <= i; ++j)
      lower_[i * depth + j] = moments[order_[i] * depth + order_[j]] / mean;
    lower_[i * depth + i] += kDamping;
  }
  factor(kDamping);
}

// A block of columns at a time, so that nearly all of the work is one matmul.
void Gptq::factor(float least_pivot) {
  const auto row = [&](int64_t i) { return &lower_[i * depth_]; };
  for (int64_t first = 0; first < depth_; first += kBlock) {
    const int64_t end = std::min(depth_, first + kBlock);
    if (first > 0) {
      cpu::parallel_ranges(depth_ - first, kMatmulSide, [&](int64_t begin, int64_t stop) {
        float* const rows = row(first + begin);
        require_success(dnnl_sgemm('N', 'T', stop - begin, end - first, first, -1, rows, depth_,
                                   row(first), depth_, 1, rows + first, depth_));
      });
    }
    const auto solve = [&](int64_t begin, int64_t stop) {
      for (int64_t i = begin; i < stop; ++i) {
        for (int64_t j = first; j < std::min(end, i + 1); ++j) {
          const float rest =
              row(i)[j] - std::transform_reduce(row(i) + first, row(i) + j, row(j) + first, 0.0F);
          row(i)[j] = i == j ? std::sqrt(std::max(rest, least_pivot)) : rest / row(j)[j];
        }
      }
    };
    solve(first, end);
    cpu::parallel_ranges(depth_ - end, kBlock,
                         [&](int64_t begin, int64_t stop) { solve(end + begin, end + stop); });
  }
}

std::vector<float> Gptq::importance() const {
  std::vector<float> costs(depth_);
  for (int64_t i = 0; i < depth_; ++i)
    costs[order_[i]] = lower_[i * depth_ + i] * lower_[i * depth_ + i];
  return costs;
}

void Gptq::round(const MatrixForm& form, std::span<const float> values,
                 FunctionRef<float(int64_t, int64_t, float)> rounded) const {
  const int64_t columns = form.columns;
  // Until its turn, a row holds the pull of the errors so far; then, its own error.
  std::vector<float> rows(form.elements());
  for (int64_t end = depth_; end > 0; end -= kBlock) {
    const int64_t first = std::max<int64_t>(0, end - kBlock);
    if (end < depth_) {
      cpu::parallel_ranges(columns, kMatmulSide, [&](int64_t begin, int64_t stop) {
        require_success(dnnl_sgemm('T', 'N', end - first, stop - begin, depth_ - end, 1,
                                   &lower_[end * depth_ + first], depth_,
                                   &rows[end * columns + begin], columns, 0,
                                   &rows[first * columns + begin], columns));
      });
    }
    cpu::parallel_ranges(columns, kBlock, [&](int64_t begin, int64_t stop) {
      for (int64_t i = end - 1; i >= first; --i) {
        float* const own = &rows[i * columns];
        const float* const pulls = &lower_[i * depth_];
        for (int64_t column = begin; column < stop; ++column) {
          const float value = values[form.index(order_[i], column)];
          own[column] = value - rounded(order_[i], column, value + own[column] / pulls[i]);
        }
        for (int64_t j = first; j < i; ++j) {
#pragma omp simd
          for (int64_t column = begin; column < stop; ++column)
            rows[j * columns + column] += pulls[j] * own[column];
        }
      }
    });
  }
}

}  // namespace weft
