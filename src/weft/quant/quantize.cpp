#include "weft/quant/quantize.h"

#include <algorithm>
#include <cmath>

#include "weft/backend/host.h"
#include "weft/base/error.h"
#include "weft/quant/gptq.h"

namespace weft {
namespace {

constexpr float kLargestByte = 127;
float nearest(float x, float least, float largest) {
  constexpr float kRounder = 0x1.8p23F;
  return (std::min(std::max(x, least), largest) + kRounder) - kRounder;
}

float inverse_or_zero(float x) { return std::abs(x) < 1e-30F ? 0 : 1 / x; }

// The values code * step + offset.
struct Grid {
  float code_of(float value) const {
    return nearest((value - offset) * inverse, least_code, largest_code);
  }

  float step;
  float offset;
  float least_code = -8;
  float largest_code = 7;
  float inverse = inverse_or_zero(step);
};

// Tries a few spans about that of the values, and refits each to its codes by least squares.
Grid best_grid(std::span<const float> values, const float* importance) {
  const auto [least, largest] = std::ranges::minmax(values);
  Grid best = {0, least};
  float best_error = INFINITY;
  for (const float steps : {14.4F, 14.7F, 15.0F, 15.3F, 15.6F, 16.0F}) {
    const float step = (largest - least) / steps;
    const Grid first = {step, (largest + least + step) / 2};
    float total = 0;
    float codes = 0;
    float squares = 0;
    float sum = 0;
    float products = 0;
#pragma omp simd reduction(+ : total, codes, squares, sum, products)
    for (size_t i = 0; i < values.size(); ++i) {
      const float code = first.code_of(values[i]);
      total += importance[i];
      codes += importance[i] * code;
      squares += importance[i] * code * code;
      sum += importance[i] * values[i];
      products += importance[i] * code * values[i];
    }
    const float spread = squares - codes * codes / total;
    const float fitted = spread > 1e-3F * total ? (products - codes * sum / total) / spread : step;
    const Grid grid = {fitted, (sum - fitted * codes) / total};
    float error = 0;
#pragma omp simd reduction(+ : error)
    for (size_t i = 0; i < values.size(); ++i) {
      const float miss = grid.code_of(values[i]) * grid.step + grid.offset - values[i];
      error += importance[i] * miss * miss;
    }
    if (error >= best_error) continue;
    best = grid;
    best_error = error;
  }
  return best;
}

class Rounder {
 public:
  Rounder(const StoredQuantization& kind, std::span<const float> values)
      : form_(kind.form), values_(values), result_(kind) {}

  QuantizedMatrix round(std::vector<float> moments) && {
    std::optional<Gptq> gptq;
    if (!moments.empty()) gptq.emplace(form_.depth, std::move(moments));
    const std::vector<float> importance =
        gptq ? gptq->importance() : std::vector<float>(form_.depth, 1);
    cpu::parallel_ranges(form_.columns, kLineWords, [&](int64_t begin, int64_t end) {
      std::vector<float> columns((end - begin) * form_.depth);
      for (int64_t k = 0; k < form_.depth; ++k) {
        for (int64_t column = begin; column < end; ++column)
          columns[(column - begin) * form_.depth + k] = values_[form_.index(k, column)];
      }
      for (int64_t column = begin; column < end; ++column) {
        const std::span own(&columns[(column - begin) * form_.depth], form_.depth);
        choose_scales(column, own, importance);
        for (int64_t k = 0; k < form_.depth; k += kGroupDepth)
          set(k, column, own.subspan(k, std::min(kGroupDepth, form_.depth - k)));
      }
    });
    if (gptq) {
      gptq->round(form_, values_, [&](int64_t k, int64_t column, float wanted) {
        set(k, column, {&wanted, 1});
        return result_.at(k, column);
      });
    }
    return std::move(result_);
  }

 private:
  void choose_scales(int64_t column, std::span<const float> own,
                     const std::vector<float>& importance) {
    std::vector<Grid> grids;
    float largest = 0;
    for (int64_t first = 0; !result_.groups.empty() && first < form_.depth; first += kGroupDepth) {
      const Grid& grid = grids.emplace_back(best_grid(
          own.subspan(first, std::min(kGroupDepth, form_.depth - first)), &importance[first]));
      largest = std::max({largest, std::abs(grid.step), std::abs(grid.offset) / kOffsetUnit});
    }
    for (const float value : grids.empty() ? own : own.first(0))
      largest = std::max(largest, std::abs(value));
    const float inverse = inverse_or_zero(result_.scales[column] = largest / kLargestByte);
    const auto byte = [&](float value) {
      return static_cast<int8_t>(nearest(value * inverse, -kLargestByte, kLargestByte));
    };
    for (size_t i = 0; i < grids.size(); ++i)
      result_.groups[column * grids.size() + i] = {byte(grids[i].step),
                                                   byte(grids[i].offset / kOffsetUnit)};
  }

  // The values lie within one group, from `k` on.
  void set(int64_t k, int64_t column, std::span<const float> wanted) {
    const float scale = result_.scales[column];
    Grid grid = {scale, 0, -kLargestByte, kLargestByte};
    if (!result_.groups.empty()) {
      const auto [step, offset] =
          result_.groups[column * ceil_div(form_.depth, kGroupDepth) + k / kGroupDepth];
      grid = {scale * static_cast<float>(step), scale * static_cast<float>(offset * kOffsetUnit)};
    }
    int8_t* const codes = &result_.codes[column * form_.depth + k];
#pragma omp simd
    for (size_t i = 0; i < wanted.size(); ++i)
      codes[i] = static_cast<int8_t>(grid.code_of(wanted[i]));
  }

  MatrixForm form_;
  std::span<const float> values_;
  QuantizedMatrix result_;
};

}  // namespace

std::optional<MatrixForm> matrix_form(const Shape& shape, const WeightUse& use) {
  if (use.inputs.empty()) return std::nullopt;
  const int64_t depth = shape.only(use.inputs).elements();
  if (shape.back().axis == use.inputs.back())
    return MatrixForm{depth, shape.elements() / depth, true};
  return MatrixForm{depth, shape.stride(use.inputs.back()), false};
}

// A router's errors change the experts. Those of the tables, and of the few keys and values that
// several queries share, cost far more for their size than the others'. Nothing calibrates a
// vision tower.
NumberFormat format_for(const Parameter& parameter, NumberFormat wanted) {
  const WeightUse::Kind kind = parameter.use.kind;
  if (kind == WeightUse::Kind::kRouter) return NumberFormat::kFloat32;
  const MatrixForm form = matrix_form(parameter.layer_shape(), parameter.use).value();
  const bool is_shared = kind == WeightUse::Kind::kHeadMatrix && 2 * form.columns <= form.depth;
  return wanted == NumberFormat::kInt4 && (kind == WeightUse::Kind::kTable || is_shared ||
                                           parameter.name.starts_with(kVisionPrefix))
             ? NumberFormat::kInt8
             : wanted;
}

QuantizedMatrix quantize(const std::string& name, const StoredQuantization& kind,
                         std::span<const float> values, std::vector<float> moments) {
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    fail("{} is not finite, so it cannot be quantized; its training diverged", name);
  return Rounder(kind, values).round(std::move(moments));
}

}  // namespace weft
