// Matmuls with packed weights, a strip at a time.

namespace weft::cpu::HWY_NAMESPACE {

// `whole` has the strip's full depth. Each block fetches the next two, down each panel.
inline void multiply_by_blocks(const BlockMatmul& whole, int64_t rows, const PackedMatrix& matrix,
                               int64_t panel, const Strip& strip, float* block) {
  const int64_t columns = strip.panels * kLineWords;
  const int64_t block_words = kBlockDepth * bits_of(strip.format) / 32 * kLineWords;
  const int64_t step =
      std::min(4 * kLineWords, ceil_div(32 * block_words, fetches_of(rows, columns, kBlockDepth)));
  const int32_t* next = strip.codes[0];
  BlockMatmul part = whole;
  for (int64_t first = 0; first < whole.depth; first += kBlockDepth) {
    const bool is_last = first + kBlockDepth >= whole.depth;
    next = is_last ? matrix.panel(panel + strip.panels) : next + block_words;
    Upcoming upcoming = {reinterpret_cast<const char*>(next), 4 * matrix.panel_words, step};
    part.x = whole.x + first;
    part.depth = std::min(kBlockDepth, whole.depth - first);
    part.continues = first > 0;
    part.out = is_last ? whole.out : nullptr;
    unpack_strip(strip, first, part.depth, block);
    multiply_block(part, rows, columns, upcoming);
  }
}

inline void multiply_panels(const float* x, int64_t rows, const PackedMatrix& matrix,
                            int64_t first_panel, int64_t end_panel, float* out, float* scratch) {
  const PackedLayout& layout = matrix.layout;
  const RegisterMatmul in_registers = register_matmul(layout.format, layout.has_groups(), rows);
  float* const sums = scratch + kBlockFloats;
  std::array<float, kStripColumns> scales;
  scales.fill(1);
  for (int64_t panel = first_panel; panel < end_panel; panel += kStripPanels) {
    const int64_t end = std::min(end_panel, panel + kStripPanels);
    for (int64_t own = panel; is_scaled(layout.format) && own < end; ++own)
      std::memcpy(&scales[(own - panel) * kLineWords], matrix.scales(own),
                  kLineWords * sizeof(float));
    const Strip strip = matrix.strip(panel, end - panel);
    float* const to = out + panel * kLineWords;
    const int64_t columns = std::min(end * kLineWords, layout.columns) - panel * kLineWords;
    const bool fits = columns == (in_registers ? kStripPanels : strip.panels) * kLineWords;
    const BlockMatmul product = {x,
                                 layout.depth,
                                 scratch,
                                 layout.depth,
                                 sums,
                                 kStripColumns,
                                 false,
                                 fits ? to : sums,
                                 fits ? layout.columns : kStripColumns,
                                 scales.data()};
    if (in_registers) {
      const int64_t bytes = 4 * matrix.panel_words * std::min(kStripPanels, end_panel - end);
      Upcoming upcoming = Upcoming::in_one_run(
          matrix.panel(end),
          std::min(4 * kLineWords,
                   ceil_div(bytes, fetches_in_registers(rows, layout.format, layout.depth))));
      in_registers(product, strip, upcoming);
    } else {
      multiply_by_blocks(product, rows, matrix, panel, strip, scratch);
    }
    for (int64_t r = 0; !fits && r < rows; ++r)
      std::copy_n(sums + r * kStripColumns, columns, to + r * layout.columns);
  }
}

}  // namespace weft::cpu::HWY_NAMESPACE
