// Products with packed weights, a strip at a time. Each fetches the next strip while it works.
namespace weft::cpu::HWY_NAMESPACE {

// One row would not repay storing the floats, so they stay in registers.
template <typename Reader>
void multiply_one_row(const BlockProduct& p, Strip strip, Upcoming upcoming) {
  constexpr int kVectors = std::min<int64_t>(4, kStripColumns / kLanes);
  const int64_t columns = strip.panels * kLineWords;
  for (int64_t i = strip.panels; i < kStripPanels; ++i) {
    strip.codes[i] = strip.codes[0];
    strip.groups[i] = strip.groups[0];
  }
  const int64_t whole = p.depth / Reader::kFields * Reader::kFields;
  std::array<float, Reader::kFields> last = {};
  std::copy(p.x + whole, p.x + p.depth, last.begin());
  for (int64_t first = 0; first < columns; first += kVectors * kLanes) {
    Reader readers[kVectors];
    Vec totals[kVectors];
    for (Vec& total : totals) total = splat(0);
    for (int64_t k = 0; k < p.depth; k += Reader::kFields) {
      const float* factors = k < whole ? p.x + k : last.data();
      for (int v = 0; v < kVectors; ++v) {
        readers[v].read(strip, first + v * kLanes, k);
        upcoming.fetch();
      }
      unrolled<Reader::kFields>([&](auto field) HWY_ATTR {
        const Vec factor = splat(factors[field]);
        for (int v = 0; v < kVectors; ++v)
          totals[v] = hn::MulAdd(factor, readers[v].template value<field>(), totals[v]);
      });
    }
    for (int v = 0; v < kVectors; ++v) {
      const int64_t column = first + v * kLanes;
      if (column < columns) store(totals[v] * load(p.scales + column), p.out + column);
    }
  }
}

// `whole` has the strip's full depth.
inline void multiply_strip(const BlockProduct& whole, int64_t rows, const Strip& strip,
                           std::span<const int32_t> next, float* block) {
  using F = NumberFormat;
  const int64_t columns = strip.panels * kLineWords;
  const int64_t fetches =
      rows > 1 ? fetches_of(rows, columns, whole.depth)
               : ceil_div(whole.depth, fields_in_word(strip.format)) * kStripColumns / kLanes;
  Upcoming upcoming = {reinterpret_cast<const char*>(next.data()),
                       std::min(kLineWords * 4, ceil_div(4 * std::ssize(next), fetches))};
  if (rows == 1) {
    const auto multiply = strip.format == F::kInt4   ? multiply_one_row<Columns<F::kInt4, true>>
                          : strip.format == F::kInt8 ? multiply_one_row<Columns<F::kInt8, false>>
                          : strip.format == F::kBFloat16
                              ? multiply_one_row<Columns<F::kBFloat16, false>>
                              : multiply_one_row<Columns<F::kFloat32, false>>;
    return multiply(whole, strip, upcoming);
  }
  for (int64_t first = 0; first < whole.depth; first += kBlockDepth) {
    BlockProduct part = whole;
    part.x += first;
    part.depth = std::min(kBlockDepth, whole.depth - first);
    part.continues = first > 0;
    if (first + part.depth < whole.depth) part.out = nullptr;
    unpack_strip(strip, first, part.depth, block);
    multiply_block(part, rows, columns, upcoming);
  }
}

inline void multiply_panels(const float* x, int64_t rows, const PackedMatrix& matrix,
                            int64_t first_panel, int64_t end_panel, float* out, float* scratch) {
  const PackedLayout& layout = matrix.layout;
  float* const sums = scratch + kBlockFloats;
  std::array<float, kStripColumns> scales;
  scales.fill(1);
  for (int64_t row = 0; row < rows; row += kStripRows) {
    const int64_t count = std::min(kStripRows, rows - row);
    for (int64_t panel = first_panel; panel < end_panel; panel += kStripPanels) {
      const int64_t end = std::min(end_panel, panel + kStripPanels);
      for (int64_t own = panel; is_scaled(layout.format) && own < end; ++own)
        std::memcpy(&scales[(own - panel) * kLineWords], matrix.scales(own),
                    kLineWords * sizeof(float));
      float* const to = out + row * layout.columns + panel * kLineWords;
      const bool fits = end * kLineWords <= layout.columns;
      multiply_strip(
          {x + row * layout.depth, layout.depth, scratch, layout.depth, sums, kStripColumns, false,
           fits ? to : sums, fits ? layout.columns : kStripColumns, scales.data()},
          count, matrix.strip(panel, end - panel),
          {matrix.panel(end), matrix.panel(std::min(end_panel, end + kStripPanels))}, scratch);
      for (int64_t r = 0; !fits && r < count; ++r)
        std::copy_n(sums + r * kStripColumns, layout.columns - panel * kLineWords,
                    to + r * layout.columns);
    }
  }
}

}  // namespace weft::cpu::HWY_NAMESPACE
