// AVX-512's vdpbf16ps multiplies pairs of bfloat16, and adds both products to a float32. A pair is
// two neighbours along a matmul's depth. Pairs are held as floats, whose size they have, so that a
// matmul of pairs has the shape of a float32 one of half the depth.
namespace weft::cpu::HWY_NAMESPACE {

inline constexpr int64_t kPairedLanes = 2 * kLanes;

// Highway has no target with these two instructions. Their callers have asked the processor.
struct PairedMultiplyAdd {
  HWY_INLINE static Vec apply(Vec a, Vec b, Vec sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};

// To the nearest, in order.
HWY_INLINE __m512i rounded(Vec first, Vec second) {
  __m512i result;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(result) : "v"(first.raw), "v"(second.raw));
  return result;
}

HWY_INLINE __mmask32 first_lanes(int64_t count) {
  return static_cast<__mmask32>((uint64_t{1} << std::clamp<int64_t>(count, 0, kPairedLanes)) - 1);
}

// kPairedLanes numbers, with zeros for those that `mask` leaves out.
HWY_INLINE __m512i load_pairs(const BFloat16* from, __mmask32 mask) {
  return _mm512_maskz_loadu_epi16(mask, from);
}
HWY_INLINE __m512i load_pairs(const float* from, __mmask32 mask) {
  return rounded(Vec{_mm512_maskz_loadu_ps(static_cast<__mmask16>(mask), from)},
                 Vec{_mm512_maskz_loadu_ps(static_cast<__mmask16>(mask >> kLanes), from + kLanes)});
}
HWY_INLINE void store_pairs(__m512i pairs, void* to) { _mm512_storeu_si512(to, pairs); }

// Lane `first + i`, and then the lane `apart` after it, for each i.
HWY_INLINE __m512i pairing_order(int first, int apart) {
  return hn::BitCast(Ints(), hn::Iota(Ints(), first) * hn::Set(Ints(), 0x10001) +
                                 hn::Set(Ints(), apart << 16))
      .raw;
}

// Pairs each number in one half of `even` with that of `odd`.
HWY_INLINE __m512i interleaved(__m512i even, __m512i odd, int half) {
  return _mm512_permutex2var_epi16(even, pairing_order(half * kLanes, kPairedLanes), odd);
}
HWY_INLINE __m512i interleaved(Vec even, Vec odd) {
  return _mm512_permutexvar_epi16(pairing_order(0, kLanes), rounded(even, odd));
}

// Each round trades one bit of the row's number for one of the column's.
HWY_INLINE void transpose_square(__m512i (&rows)[kLanes]) {
  const auto upper = hn::Set(Ints(), kLanes / 2);
  const auto lanes = hn::Iota(Ints(), 0);
  const auto lower = hn::ShiftRight<1>(lanes) + hn::ShiftLeft<4>(lanes & hn::Set(Ints(), 1));
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    __m512i mixed[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      mixed[2 * i] = _mm512_permutex2var_epi32(rows[i], lower.raw, rows[i + kLanes / 2]);
      mixed[2 * i + 1] =
          _mm512_permutex2var_epi32(rows[i], (lower + upper).raw, rows[i + kLanes / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
}

// to[row / 2, column] = (from[row, column], from[row + 1, column]). Zeros follow an odd row, and
// fill the columns to whole vectors.
template <typename T>
HWY_INLINE void pair_rows(const T* from, int64_t from_stride, int64_t rows, int64_t columns,
                          float* to, int64_t to_stride) {
  for (int64_t column = 0; column < columns; column += kPairedLanes) {
    const __mmask32 mask = first_lanes(columns - column);
    for (int64_t row = 0; row < rows; row += 2) {
      const T* source = from + row * from_stride + column;
      const __m512i even = load_pairs(source, mask);
      const __m512i odd =
          row + 1 < rows ? load_pairs(source + from_stride, mask) : _mm512_setzero_si512();
      float* target = to + row / 2 * to_stride + column;
      store_pairs(interleaved(even, odd, 0), target);
      if (column + kLanes < columns) store_pairs(interleaved(even, odd, 1), target + kLanes);
    }
  }
}

// to[column / 2, row] = (from[row, column], from[row, column + 1]). Zeros follow an odd column, and
// fill the rows to whole vectors.
template <typename T>
void pair_columns(const T* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
                  int64_t to_stride) {
  for (int64_t row = 0; row < rows; row += kLanes) {
    for (int64_t column = 0; column < columns; column += kPairedLanes) {
      const __mmask32 mask = first_lanes(columns - column);
      const T* source = from + row * from_stride + column;
      __m512i square[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        square[i] =
            row + i < rows ? load_pairs(source + i * from_stride, mask) : _mm512_setzero_si512();
      }
      transpose_square(square);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        if (column + 2 * i < columns)
          store_pairs(square[i], to + (column / 2 + i) * to_stride + row);
      }
    }
  }
}

// Of up to kPairedLanes rows and kLanes columns, each column as one vector of pairs.
template <typename T>
HWY_INLINE void load_columns(const T* from, int64_t stride, int64_t rows, int64_t columns,
                             __m512i (&square)[kLanes]) {
  const __mmask32 mask = first_lanes(std::min(columns, kLanes));
  const auto row = [&](int i) HWY_ATTR {
    return i < rows ? load_pairs(from + i * stride, mask) : _mm512_setzero_si512();
  };
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) square[i] = interleaved(row(2 * i), row(2 * i + 1), 0);
  transpose_square(square);
}

}  // namespace weft::cpu::HWY_NAMESPACE
