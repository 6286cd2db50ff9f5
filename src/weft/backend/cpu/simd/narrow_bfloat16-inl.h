// bfloat16 needs no scale for each group, so a tile's sums stay in registers for the whole depth.
namespace weft::cpu::HWY_NAMESPACE {

// Some rows of two panels, the second `apart` words after the first.
struct PanelPair {
  const ActivationGroup* x;
  int64_t stride;  // Of the groups of `x`.
  const int32_t* codes;
  int64_t apart;
  int64_t lines;  // Of each panel.
  const int32_t* ahead;
  int64_t fetches;  // The lines of each panel to fetch for each group, from `ahead` on.
  std::array<float*, kNarrowPanels> out;
  std::array<int64_t, kNarrowPanels> columns;
  int64_t out_stride;
};

template <typename Isa>
struct BFloat16Weights {
  static constexpr NumberFormat kFormat = NumberFormat::kBFloat16;
  static constexpr int kRows = 12;

  HWY_INLINE static void narrow(const float* x, ActivationGroup& group) {
    Isa::round(x, group.words.data());
  }

  template <int kCount>
  HWY_NOINLINE HWY_FLATTEN static void multiply_tile(const PanelPair& pair) {
    Vec sums[kCount][kNarrowPanels];
    unrolled<kCount>([&](auto r) HWY_ATTR {
      for (int p = 0; p < kNarrowPanels; ++p) {
        sums[r][p] = splat(0);
        __builtin_prefetch(pair.out[p] + r * pair.out_stride, 1);
      }
    });
    const ActivationGroup* x = pair.x;
    const int32_t* codes = pair.codes;
    const int32_t* ahead = pair.ahead;
    const int64_t apart = pair.apart;
    const auto add_line = [&](int64_t k) HWY_ATTR {
      const Words weights[] = {load_words(codes + k * kLineWords),
                               load_words(codes + apart + k * kLineWords)};
      unrolled<kCount>([&](auto r) HWY_ATTR {
        const Words word = splat_word(x[r].words[k]);
        sums[r][0] = Isa::add_pairs(sums[r][0], weights[0], word);
        sums[r][1] = Isa::add_pairs(sums[r][1], weights[1], word);
      });
    };
    for (int64_t group = 0; group < pair.lines / kGroupWords; ++group) {
      for (int64_t line = 0; line < pair.fetches; ++line, ahead += kLineWords) {
        __builtin_prefetch(ahead);
        __builtin_prefetch(ahead + apart);
      }
      unrolled<kGroupWords>(add_line);
      x += pair.stride;
      codes += kGroupWords * kLineWords;
    }
    for (int64_t k = 0; k < pair.lines % kGroupWords; ++k) add_line(k);
    unrolled<kCount>([&](auto r) HWY_ATTR {
      for (int p = 0; p < kNarrowPanels; ++p)
        hn::BlendedStore(sums[r][p], hn::FirstN(Floats(), pair.columns[p]), Floats(),
                         pair.out[p] + r * pair.out_stride);
    });
  }

  template <int kMost = kRows>
  static void multiply_rows(const PanelPair& pair, int64_t rows) {
    if constexpr (kMost > 1) {
      if (rows < kMost) return multiply_rows<kMost - 1>(pair, rows);
    }
    multiply_tile<kMost>(pair);
  }

  // As multiply_narrow(). Several tiles take turns to fetch the next pair of panels.
  static void multiply(const ActivationGroup* x, int64_t rows, const PackedMatrix& matrix,
                       int64_t first_panel, int64_t end_panel, float* out, float* /*sums*/) {
    const int64_t columns = matrix.layout.columns;
    const int64_t lines = matrix.panel_words / kLineWords;
    const int64_t tiles = ceil_div(rows, kRows);
    const int64_t half = ceil_div(end_panel - first_panel, kNarrowPanels);
    for (int64_t panel = first_panel; panel < first_panel + half; ++panel) {
      const int64_t other = panel + half < end_panel ? panel + half : panel;
      const int32_t* const next =
          matrix.panel(panel + 1 < first_panel + half ? panel + 1 : end_panel);
      PanelPair pair = {.stride = rows,
                        .codes = matrix.panel(panel),
                        .apart = (other - panel) * matrix.panel_words,
                        .lines = lines,
                        .fetches = ceil_div(kGroupWords, tiles),
                        .columns = {std::min(kLineWords, columns - panel * kLineWords),
                                    std::min(kLineWords, columns - other * kLineWords)},
                        .out_stride = columns};
      pair.ahead = tiles == 1 ? pair.codes + kLeadWords : next;
      for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
        const int64_t count = ceil_div(rows - row, tiles - tile);
        pair.x = x + row;
        pair.out = {out + row * columns + panel * kLineWords,
                    out + row * columns + other * kLineWords};
        multiply_rows(pair, count);
        row += count;
        pair.ahead += pair.fetches * (lines / kGroupWords) * kLineWords;
        if (pair.ahead >= next + matrix.panel_words) pair.fetches = 0;
      }
    }
  }
};

}  // namespace weft::cpu::HWY_NAMESPACE
