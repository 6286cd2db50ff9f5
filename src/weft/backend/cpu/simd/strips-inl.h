// Turning a strip's words into floats, and multiplying by a block of those.
namespace weft::cpu::HWY_NAMESPACE {

using Words = hn::Vec<Ints>;

HWY_INLINE Words load_words(const int32_t* from) { return hn::LoadU(Ints(), from); }

template <NumberFormat kFormat, int kField>
HWY_INLINE Vec field_of(Words words) {
  constexpr int kSpare = 32 - bits_of(kFormat);
  if constexpr (kFormat == NumberFormat::kBFloat16 && kField == 1) {
    return hn::BitCast(Floats(), hn::And(words, hn::Set(Ints(), -0x10000)));
  } else {
    constexpr int kUp = kSpare - kField * bits_of(kFormat);
    if constexpr (kUp > 0) words = hn::ShiftLeft<kUp>(words);
    if constexpr (is_integer(kFormat)) {
      return hn::ConvertTo(Floats(), hn::ShiftRight<kSpare>(words));
    } else if constexpr (is_scaled(kFormat)) {
      const Words size = hn::And(hn::ShiftRight<24>(words), hn::Set(Ints(), 0x7F));
      const Vec count = hn::ConvertTo(Floats(), size);
      const Words normal = hn::ShiftLeft<20>(size) + hn::Set(Ints(), (127 - 7) << 23);
      return hn::CopySignToAbs(
          hn::IfThenElse(count < splat(8), count * splat(0x1p-9F), hn::BitCast(Floats(), normal)),
          hn::BitCast(Floats(), words));
    } else {
      return hn::BitCast(Floats(), words);
    }
  }
}

template <int kCount, typename Body>
HWY_INLINE void unrolled(const Body& body) {
  if constexpr (kCount > 0) {
    unrolled<kCount - 1>(body);
    body(std::integral_constant<int, kCount - 1>());
  }
}

// A vector's worth of a panel's columns, read down its depth.
template <NumberFormat kFormat, bool kHasGroups>
struct Columns {
  static constexpr int kFields = fields_in_word(kFormat);

  HWY_INLINE Columns() : words(hn::Zero(Ints())), step(splat(0)), offset(splat(0)) {}

  HWY_INLINE void read(const Strip& strip, int64_t column, int64_t depth) {
    const int64_t lane = column % kLineWords;
    words = load_words(strip.codes[column / kLineWords] + depth / kFields * kLineWords + lane);
    if constexpr (kHasGroups) {
      if (depth % kGroupDepth != 0) return;
      const int64_t group = depth / kGroupDepth;
      Words pair = load_words(strip.groups[column / kLineWords] + group / 2 * kLineWords + lane);
      if (group % 2 == 1) pair = hn::ShiftRight<16>(pair);
      step = field_of<NumberFormat::kInt8, 0>(pair);
      offset = field_of<NumberFormat::kInt8, 1>(pair) * splat(kOffsetUnit);
    }
  }

  template <int kField>
  HWY_INLINE Vec value() const {
    const Vec code = field_of<kFormat, kField>(words);
    if constexpr (kHasGroups) return hn::MulAdd(code, step, offset);
    return code;
  }

  Words words;
  Vec step;
  Vec offset;
};

template <typename Reader>
void unpack_with(const Strip& given, int64_t first, int64_t depth, float* block) {
  const Strip strip = given;  // A copy, which the stores cannot alias.
  for (int64_t column = 0; column < strip.panels * kLineWords; column += kLanes) {
    Reader reader;
    for (int64_t k = 0; k < depth; k += Reader::kFields) {
      reader.read(strip, column, first + k);
      unrolled<Reader::kFields>([&](auto field) HWY_ATTR {
        store(reader.template value<field>(), block + (k + field) * kStripColumns + column);
      });
    }
  }
}

inline void unpack_strip(const Strip& strip, int64_t first, int64_t depth, float* block) {
  using F = NumberFormat;
  const auto unpack = strip.groups[0] != nullptr     ? unpack_with<Columns<F::kInt4, true>>
                      : strip.format == F::kInt4     ? unpack_with<Columns<F::kInt4, false>>
                      : strip.format == F::kInt8     ? unpack_with<Columns<F::kInt8, false>>
                      : strip.format == F::kE4M3     ? unpack_with<Columns<F::kE4M3, false>>
                      : strip.format == F::kBFloat16 ? unpack_with<Columns<F::kBFloat16, false>>
                                                     : unpack_with<Columns<F::kFloat32, false>>;
  unpack(strip, first, depth, block);
}

// Memory that is wanted next, and is fetched a little at each step of a product.
struct Upcoming {
  HWY_INLINE void fetch() {
    __builtin_prefetch(at, 0, 2);
    at += step;
  }

  const char* at = nullptr;
  int64_t step = 0;
};

// sums[rows, columns] = or += x[rows, depth] block[depth, columns]
struct BlockProduct {
  const float* x;
  int64_t x_stride;
  const float* block;
  int64_t depth;
  float* sums;
  int64_t sums_stride;
  bool continues;
  // If it is set, the sums go here instead, times their columns' scales.
  float* out = nullptr;
  int64_t out_stride = 0;
  const float* scales = nullptr;

  void advance(int64_t rows, int64_t columns) {
    x += rows * x_stride;
    block += columns;
    sums += rows * sums_stride + columns;
    if (out == nullptr) return;
    out += rows * out_stride + columns;
    scales += columns;
  }
};

inline constexpr int kBlockRows = 6;
inline constexpr int kBlockVectors = kLanes == kWidestVector ? 4 : 2;

// Few rows have more memory to fetch for their work.
constexpr int fetches_in_step(int64_t rows) { return rows < kBlockRows ? 2 : 1; }

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const BlockProduct& given, Upcoming& upcoming) {
  const BlockProduct p = given;
  Upcoming next = upcoming;
  Vec sums[kRows][kVectors];
  for (int r = 0; r < kRows; ++r) {
    for (int v = 0; v < kVectors; ++v)
      sums[r][v] = p.continues ? load(p.sums + r * p.sums_stride + v * kLanes) : splat(0);
  }
  const auto step = [&](int64_t k) HWY_ATTR {
    for (int i = 0; i < fetches_in_step(kRows); ++i) next.fetch();
    for (int r = 0; r < kRows; ++r) {
      const Vec factor = splat(p.x[r * p.x_stride + k]);
      for (int v = 0; v < kVectors; ++v)
        sums[r][v] = hn::MulAdd(factor, load(p.block + k * kStripColumns + v * kLanes), sums[r][v]);
    }
  };
  int64_t k = 0;
  for (; k + kLineWords <= p.depth; k += kLineWords) {
    for (int r = 0; r < kRows; ++r) {
      if (kRows == kBlockRows) __builtin_prefetch(p.x + (kRows + r) * p.x_stride + k);
      if (p.out != nullptr && k < kVectors * kLanes)
        __builtin_prefetch(p.out + r * p.out_stride + k, 1);
    }
#pragma GCC unroll 4
    for (int i = 0; i < kLineWords; ++i) step(k + i);
  }
  for (; k < p.depth; ++k) step(k);
  if (p.out != nullptr) {
    for (int r = 0; r < kRows; ++r) {
      for (int v = 0; v < kVectors; ++v) sums[r][v] *= load(p.scales + v * kLanes);
    }
  }
  float* const to = p.out == nullptr ? p.sums : p.out;
  const int64_t stride = p.out == nullptr ? p.sums_stride : p.out_stride;
  for (int r = 0; r < kRows; ++r) {
    for (int v = 0; v < kVectors; ++v) store(sums[r][v], to + r * stride + v * kLanes);
  }
  upcoming = next;
}

template <int kVectors>
HWY_INLINE void multiply_columns(BlockProduct p, int64_t rows, int64_t columns,
                                 Upcoming& upcoming) {
  constexpr std::array kTiles = {multiply_tile<1, kVectors>, multiply_tile<2, kVectors>,
                                 multiply_tile<3, kVectors>, multiply_tile<4, kVectors>,
                                 multiply_tile<5, kVectors>, multiply_tile<kBlockRows, kVectors>};
  constexpr int64_t kWidth = kVectors * kLanes;
  for (; columns >= kWidth; columns -= kWidth, p.advance(0, kWidth)) kTiles[rows - 1](p, upcoming);
  if constexpr (kWidth > kLineWords) multiply_columns<kVectors / 2>(p, rows, columns, upcoming);
}

// How often multiply_block() fetches.
constexpr int64_t fetches_of(int64_t rows, int64_t columns, int64_t depth) {
  const int64_t rest = rows % kBlockRows;
  return (rows / kBlockRows + (rest == 0 ? 0 : fetches_in_step(rest))) *
         ceil_div(columns, kBlockVectors * kLanes) * depth;
}

inline void multiply_block(BlockProduct p, int64_t rows, int64_t columns, Upcoming& upcoming) {
  for (; rows > 0; rows -= kBlockRows, p.advance(kBlockRows, 0))
    multiply_columns<kBlockVectors>(p, std::min<int64_t>(rows, kBlockRows), columns, upcoming);
}

}  // namespace weft::cpu::HWY_NAMESPACE
