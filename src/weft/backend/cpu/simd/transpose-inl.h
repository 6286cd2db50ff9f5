// Turning a matrix's rows into columns.

namespace weft::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_SCALAR
HWY_INLINE void transpose_four(const float* from, int64_t /*from_stride*/, float* to,
                               int64_t to_stride) {
  for (int i = 0; i < 4; ++i) to[i * to_stride] = from[i];
}
#else
// Four floats of every fourth row.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> load_fours(Tag tag, const float* from, int64_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_fours(half, from + hn::MaxLanes(half) * stride, stride),
                       load_fours(half, from, stride));
  }
}

// Four columns of kLanes rows.
HWY_INLINE void transpose_four(const float* from, int64_t from_stride, float* to,
                               int64_t to_stride) {
  const Floats tag;
  const auto rows = [&](int i)
                        HWY_ATTR { return load_fours(tag, from + i * from_stride, from_stride); };
  const auto write = [&](int i, Vec first, Vec second) HWY_ATTR {
    store(hn::InterleaveLower(tag, first, second), to + i * to_stride);
    store(hn::InterleaveUpper(tag, first, second), to + (i + 1) * to_stride);
  };
  const Vec four[] = {rows(0), rows(1), rows(2), rows(3)};
  write(0, hn::InterleaveLower(tag, four[0], four[2]), hn::InterleaveLower(tag, four[1], four[3]));
  write(2, hn::InterleaveUpper(tag, four[0], four[2]), hn::InterleaveUpper(tag, four[1], four[3]));
}
#endif

// to[column, row] = from[row, column]
inline void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns,
                      float* to, int64_t to_stride) {
  const int64_t whole_rows = rows / kLanes * kLanes;
  const int64_t whole_columns = columns / 4 * 4;
  for (int64_t row = 0; row < whole_rows; row += kLanes) {
    for (int64_t column = 0; column < whole_columns; column += 4) {
      transpose_four(from + row * from_stride + column, from_stride, to + column * to_stride + row,
                     to_stride);
    }
  }
  for (int64_t row = whole_columns == columns ? whole_rows : 0; row < rows; ++row) {
    for (int64_t column = row < whole_rows ? whole_columns : 0; column < columns; ++column)
      to[column * to_stride + row] = from[row * from_stride + column];
  }
}

}  // namespace weft::cpu::HWY_NAMESPACE
