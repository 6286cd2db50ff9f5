// A group's weights are unpacked once and stay in registers, while all of the rows pass by them.
namespace weft::cpu::HWY_NAMESPACE {

inline constexpr int64_t kLeadWords = 1024;  // Of fetching, to cover the latency of memory.
inline constexpr int kHeldVectors = kLanes == 8 ? 1 : 2;

// Of a panel's codes.
constexpr int64_t group_words(NumberFormat format) {
  return group_depth(format) / fields_in_word(format) * kLineWords;
}

template <typename Weights>
void narrow_row(const float* x, int64_t depth, ActivationGroup* groups, int64_t stride) {
  constexpr int64_t kDepth = group_depth(Weights::kFormat);
  for (; depth >= kDepth; depth -= kDepth, x += kDepth, groups += stride)
    Weights::narrow(x, *groups);
  if (depth == 0) return;
  std::array<float, kDepth> padded = {};
  std::copy_n(x, depth, padded.begin());
  Weights::narrow(padded.data(), *groups);
}

template <int kRows, typename Weights>
HWY_INLINE void add_rows(const Weights (&weights)[kHeldVectors], const ActivationGroup* x,
                         float* totals) {
  typename Weights::Sums sums[kRows][kHeldVectors];
  for (int r = 0; r < kRows; ++r) {
    for (int v = 0; v < kHeldVectors; ++v) sums[r][v] = weights[v].start(x[r]);
  }
  unrolled<kGroupWords>([&](auto k) HWY_ATTR {
    for (int r = 0; r < kRows; ++r) {
      const Words word = splat_word(x[r].words[k]);
      for (int v = 0; v < kHeldVectors; ++v) weights[v].add(sums[r][v], k, word);
    }
  });
  for (int r = 0; r < kRows; ++r) {
    for (int v = 0; v < kHeldVectors; ++v) {
      float* const total = totals + r * kNarrowColumns + v * kLanes;
      store(Weights::finish(sums[r][v], x[r], load(total)), total);
    }
  }
}

// Adds so many whole groups of two panels, the second `apart` words after the first. Fetching runs
// on into the panels that follow, their steps included.
template <typename Weights>
HWY_NOINLINE HWY_FLATTEN void add_groups(const ActivationGroup* x, int64_t rows, int64_t groups,
                                         const int32_t* codes, const int32_t* steps, int64_t apart,
                                         float* totals) {
  constexpr int64_t kWords = group_words(Weights::kFormat);
  const int32_t* ahead = codes + kLeadWords;
  for (; groups > 0; --groups, x += rows, codes += kWords, steps += kLineWords) {
    for (int64_t line = 0; line < kWords / kLineWords + Weights::kHasSteps;
         ++line, ahead += kLineWords) {
      __builtin_prefetch(ahead);
      __builtin_prefetch(ahead + apart);
    }
    for (int64_t column = 0; column < kNarrowColumns; column += kHeldVectors * kLanes) {
      Weights weights[kHeldVectors];
      for (int v = 0; v < kHeldVectors; ++v) {
        const int64_t own = column + v * kLanes;
        const int64_t at = own / kLineWords * apart + own % kLineWords;
        weights[v].read(codes + at, steps + at);
      }
      int64_t row = 0;
      for (; row + Weights::kRows <= rows; row += Weights::kRows)
        add_rows<Weights::kRows>(weights, x + row, totals + row * kNarrowColumns + column);
      for (; row < rows; ++row)
        add_rows<1>(weights, x + row, totals + row * kNarrowColumns + column);
    }
  }
}

inline void write_panel(const float* totals, int64_t rows, const PackedMatrix& matrix,
                        int64_t panel, float* out) {
  const int64_t columns = matrix.layout.columns;
  const float* const scales = matrix.scales(panel);
  for (int64_t row = 0; row < rows; ++row, totals += kNarrowColumns, out += columns) {
    for_vectors(std::min(kLineWords, columns - panel * kLineWords),
                [&](auto v) HWY_ATTR { v.write(v.read(totals) * v.read(scales), out); });
  }
}

// It walks the two halves of the range side by side, since memory is fastest in two long streams.
template <typename Weights>
void multiply_narrow(const ActivationGroup* x, int64_t rows, const PackedMatrix& matrix,
                     int64_t first_panel, int64_t end_panel, float* out, float* totals) {
  constexpr int64_t kWords = group_words(Weights::kFormat);
  const int64_t code_words = matrix.panel_words - matrix.first_code;
  const int64_t groups = code_words / kWords;
  const int64_t half = ceil_div(end_panel - first_panel, kNarrowPanels);
  for (int64_t panel = first_panel; panel < first_panel + half; ++panel) {
    const int64_t other = panel + half < end_panel ? panel + half : panel;
    const int64_t apart = (other - panel) * matrix.panel_words;
    const int32_t* const codes = matrix.panel(panel) + matrix.first_code;
    for (int64_t row = 0; row < rows; ++row) {
      std::fill_n(totals + row * kNarrowColumns, kNarrowColumns, 0.0F);
      for (const int64_t own : {panel, other})
        __builtin_prefetch(out + row * matrix.layout.columns + own * kLineWords, 0, 2);
    }
    add_groups<Weights>(x, rows, groups, codes, matrix.panel(panel) + kLineWords, apart, totals);
    if (const int64_t done = groups * kWords; done < code_words) {
      std::array<int32_t, kNarrowPanels* kWords> rest = {};
      for (int64_t i = 0; i < kNarrowPanels; ++i)
        std::copy_n(codes + i * apart + done, code_words - done, &rest[i * kWords]);
      add_groups<Weights>(x + groups * rows, rows, 1, rest.data(), rest.data(), kWords, totals);
    }
    write_panel(totals, rows, matrix, panel, out + panel * kLineWords);
    write_panel(totals + kLineWords, rows, matrix, other, out + other * kLineWords);
  }
}

}  // namespace weft::cpu::HWY_NAMESPACE
