// Matmuls of so few rows that storing a strip's floats would not pay, so they stay in registers.

namespace weft::cpu::HWY_NAMESPACE {

inline constexpr int64_t kFewRows = 4;

constexpr int vectors_for(int rows) {
  return rows == 1 ? std::min<int64_t>(4, kStripColumns / kLanes) : kBlockVectors;
}

// Makes a whole strip's sums. The panels that it lacks repeat its first.
template <typename Reader, int kRows>
void multiply_in_registers(const BlockMatmul& p, const Strip& given, Upcoming& upcoming) {
  constexpr int kVectors = vectors_for(kRows);
  Strip strip = {given.format};
  for (int64_t i = 0; i < kStripPanels; ++i) {
    strip.codes[i] = given.codes[i < given.panels ? i : 0];
    strip.groups[i] = given.groups[i < given.panels ? i : 0];
  }
  Upcoming next = {upcoming.at, upcoming.apart, upcoming.step};
  const float* const x = p.x;
  const int64_t stride = p.x_stride;
  const int64_t depth = p.depth;
  for (int64_t first = 0; first < kStripColumns; first += kVectors * kLanes) {
    Reader readers[kVectors];
    TileSums<kRows, kVectors> sums(p, 0, first);
    const auto add_word = [&](int64_t k, int64_t fields) HWY_ATTR {
      for (int v = 0; v < kVectors; ++v) readers[v].read(strip, first + v * kLanes, k);
      unrolled<Reader::kFields>([&](auto field) HWY_ATTR {
        if (field >= fields) return;
        for (int v = 0; v < kVectors; ++v) {
          const Vec weights = readers[v].template value<field>();
          for (int r = 0; r < kRows; ++r)
            sums.at[r][v] = hn::MulAdd(splat(x[r * stride + k + field]), weights, sums.at[r][v]);
        }
      });
    };
    int64_t k = 0;
    for (; k + Reader::kFields <= depth; k += Reader::kFields) {
      for (int turn = 0; turn < 4; ++turn) next.fetch(turn);
      add_word(k, Reader::kFields);
    }
    if (k < depth) add_word(k, depth - k);
    sums.write(p, 0, first);
  }
  upcoming.at = next.at;
}

// How often that fetches.
constexpr int64_t fetches_in_registers(int64_t rows, NumberFormat format, int64_t depth) {
  return 4 * kStripColumns / (vectors_for(static_cast<int>(rows)) * kLanes) *
         std::max<int64_t>(1, depth * bits_of(format) / 32);
}

using RegisterMatmul = void (*)(const BlockMatmul&, const Strip&, Upcoming&);

template <typename Reader>
constexpr std::array<RegisterMatmul, kFewRows> kByRows = {
    multiply_in_registers<Reader, 1>, multiply_in_registers<Reader, 2>,
    multiply_in_registers<Reader, 3>, multiply_in_registers<Reader, kFewRows>};

// Null if the strip must go by way of a block.
inline RegisterMatmul register_matmul(NumberFormat format, bool has_groups, int64_t rows) {
  using F = NumberFormat;
  if (has_groups) return rows == 1 ? multiply_in_registers<Columns<F::kInt4, true>, 1> : nullptr;
  if (rows > kFewRows) return nullptr;
  return format == F::kInt8       ? kByRows<Columns<F::kInt8, false>>[rows - 1]
         : format == F::kBFloat16 ? kByRows<Columns<F::kBFloat16, false>>[rows - 1]
         : format == F::kFloat32  ? kByRows<Columns<F::kFloat32, false>>[rows - 1]
                                  : nullptr;
}

}  // namespace weft::cpu::HWY_NAMESPACE
