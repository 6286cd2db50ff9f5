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

// Memory that is wanted next, and is fetched a little at each step of a matmul, from four places
// in turn.
struct Upcoming {
  static Upcoming in_one_run(const void* from, int64_t bytes_a_fetch) {
    return {static_cast<const char*>(from), bytes_a_fetch, 4 * bytes_a_fetch};
  }

  HWY_INLINE void fetch(int turn) {
    __builtin_prefetch(at + turn % 4 * apart, 0, 2);
    if (turn % 4 == 3) at += step;
  }

  const char* at = nullptr;
  int64_t apart = 0;
  int64_t step = 0;
};

// sums[rows, columns] = or += x[rows, depth] block[depth, columns]
struct BlockMatmul {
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
};

inline constexpr int kBlockRows = 6;
inline constexpr int kBlockVectors = kLanes == kWidestVector ? 4 : 2;

// Few rows have more memory to fetch for their work.
constexpr int fetches_in_step(int64_t rows) { return rows < kBlockRows ? 2 : 1; }

template <int kRows, int kVectors>
struct TileSums {
  HWY_INLINE TileSums(const BlockMatmul& p, int64_t row, int64_t column) {
    for (int r = 0; r < kRows; ++r) {
      for (int v = 0; v < kVectors; ++v) {
        at[r][v] =
            p.continues ? load(p.sums + (row + r) * p.sums_stride + column + v * kLanes) : splat(0);
      }
    }
  }

  HWY_INLINE void write(const BlockMatmul& p, int64_t row, int64_t column) {
    if (p.out != nullptr) {
      for (int r = 0; r < kRows; ++r) {
        for (int v = 0; v < kVectors; ++v) at[r][v] *= load(p.scales + column + v * kLanes);
      }
    }
    const int64_t stride = p.out == nullptr ? p.sums_stride : p.out_stride;
    float* const to = (p.out == nullptr ? p.sums : p.out) + row * stride + column;
    for (int r = 0; r < kRows; ++r) {
      for (int v = 0; v < kVectors; ++v) store(at[r][v], to + r * stride + v * kLanes);
    }
  }

  Vec at[kRows][kVectors];
};

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const BlockMatmul& p, int64_t row, int64_t column,
                                Upcoming& upcoming) {
  Upcoming next = {upcoming.at, upcoming.apart, upcoming.step};
  TileSums<kRows, kVectors> sums(p, row, column);
  const int64_t stride = p.x_stride;
  const float* x = p.x + row * stride;
  const float* const end = x + p.depth;
  const float* block = p.block + column;
  const auto step = [&]() HWY_ATTR {
    for (int r = 0; r < kRows; ++r) {
      const Vec factor = splat(x[r * stride]);
      for (int v = 0; v < kVectors; ++v)
        sums.at[r][v] = hn::MulAdd(factor, load(block + v * kLanes), sums.at[r][v]);
    }
    ++x;
    block += kStripColumns;
  };
  for (int r = 0; r < kRows; ++r) {
    for (int64_t at = 0; kRows == kBlockRows && at < kBlockDepth; at += kLineWords)
      __builtin_prefetch(x + (kRows + r) * stride + at);
    for (int64_t at = 0; p.out != nullptr && at < kVectors * kLanes; at += kLineWords)
      __builtin_prefetch(p.out + (row + r) * p.out_stride + column + at, 1);
  }
  while (x + 4 <= end) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      for (int j = 0; j < fetches_in_step(kRows); ++j) next.fetch(i * fetches_in_step(kRows) + j);
      step();
    }
  }
  while (x < end) step();
  sums.write(p, row, column);
  upcoming.at = next.at;
}

template <int kVectors>
HWY_INLINE void multiply_columns(const BlockMatmul& p, int64_t row, int64_t rows, int64_t column,
                                 int64_t end, Upcoming& upcoming) {
  static constexpr std::array kTiles = {
      multiply_tile<1, kVectors>, multiply_tile<2, kVectors>, multiply_tile<3, kVectors>,
      multiply_tile<4, kVectors>, multiply_tile<5, kVectors>, multiply_tile<kBlockRows, kVectors>};
  constexpr int64_t kWidth = kVectors * kLanes;
  for (; column + kWidth <= end; column += kWidth) kTiles[rows - 1](p, row, column, upcoming);
  if constexpr (kWidth > kLineWords)
    multiply_columns<kVectors / 2>(p, row, rows, column, end, upcoming);
}

// How often multiply_block() fetches.
constexpr int64_t fetches_of(int64_t rows, int64_t columns, int64_t depth) {
  const int64_t rest = rows % kBlockRows;
  return (rows / kBlockRows + (rest == 0 ? 0 : fetches_in_step(rest))) *
         ceil_div(columns, kBlockVectors * kLanes) * depth;
}

inline void multiply_block(const BlockMatmul& p, int64_t rows, int64_t columns,
                           Upcoming& upcoming) {
  for (int64_t row = 0; row < rows; row += kBlockRows) {
    multiply_columns<kBlockVectors>(p, row, std::min<int64_t>(rows - row, kBlockRows), 0, columns,
                                    upcoming);
  }
}

}  // namespace weft::cpu::HWY_NAMESPACE
