// Matmuls with rows that are picked from a table.
namespace weft::cpu::HWY_NAMESPACE {

// With a tile's tokens, their sums fill half of the registers.
inline constexpr int kGatheredVectors = kLanes == kWidestVector ? 4 : 2;

template <int kTokens>
using GatheredSums = std::array<std::array<Vec, kGatheredVectors>, kTokens>;

template <int kTokens>
HWY_INLINE GatheredSums<kTokens> zero_sums() {
  GatheredSums<kTokens> sums;
  for (auto& of_token : sums) of_token.fill(splat(0));
  return sums;
}

// Calls `body` with the number of tokens as a constant.
template <typename Body>
HWY_INLINE void with_tokens(int64_t tokens, const Body& body) {
  static_assert(kGatheredTokens == 4);
  if (tokens == 1) return body(std::integral_constant<int, 1>());
  if (tokens == 2) return body(std::integral_constant<int, 2>());
  if (tokens == 3) return body(std::integral_constant<int, 3>());
  body(std::integral_constant<int, 4>());
}

// Of up to kGatheredVectors picks.
template <int kTokens, typename T>
HWY_INLINE void few_inner_products(const GatheredTile<T>& tile, int64_t first, int64_t end,
                                   LineFetcher& fetcher) {
  std::array<const T*, kGatheredVectors> rows;
  rows.fill(tile.table);
  bool has_any = false;
  for (int64_t pick = first; pick < end; ++pick) {
    if (tile.row(pick) == nullptr) continue;
    rows[pick - first] = tile.row(pick);
    has_any = true;
  }
  GatheredSums<kTokens> sums = zero_sums<kTokens>();
  for_vectors(has_any ? tile.width : 0, [&](auto v) HWY_ATTR {
    fetcher.step();
    for (int i = 0; i < kGatheredVectors; ++i) {
      const Vec weights = v.read(rows[i]);
      for (int token = 0; token < kTokens; ++token)
        sums[token][i] = hn::MulAdd(v.read(tile.x[token]), weights, sums[token][i]);
    }
  });
  for (int i = 0; i < kGatheredVectors; ++i) {
    for (int token = 0; token < kTokens && first + i < end; ++token)
      tile.out[token][first + i] = tile.row(first + i) ? sum_of_lanes(sums[token][i]) : 0;
  }
}

template <typename T>
void inner_products(const GatheredTile<T>& tile, int64_t first, int64_t end) {
  with_tokens(tile.tokens, [&](auto tokens) HWY_ATTR {
    LineFetcher fetcher(tile.ahead,
                        ceil_div((end - first) * tile.width, kGatheredVectors * kLanes));
    for (int64_t pick = first; pick < end; pick += kGatheredVectors)
      few_inner_products<tokens.value>(tile, pick, std::min(end, pick + kGatheredVectors), fetcher);
  });
}

// Of kVectors vectors of columns, of which `v` reaches the first.
template <int kTokens, int kVectors, typename T, typename Reach>
HWY_INLINE void few_weighted_sums(const GatheredTile<T>& tile, Reach v, LineFetcher& fetcher) {
  GatheredSums<kTokens> sums = zero_sums<kTokens>();
  for (int64_t pick = 0; pick < tile.count; ++pick) {
    const T* row = tile.row(pick);
    fetcher.step();
    if (row == nullptr) continue;
    for (int i = 0; i < kVectors; ++i) {
      const Vec weights = v.read(row + i * kLanes);
      for (int token = 0; token < kTokens; ++token)
        sums[token][i] = hn::MulAdd(splat(tile.x[token][pick]), weights, sums[token][i]);
    }
  }
  for (int token = 0; token < kTokens; ++token) {
    for (int i = 0; i < kVectors; ++i) {
      float* out = tile.out[token] + i * kLanes;
      v.write(tile.adds ? v.read(out) + sums[token][i] : sums[token][i], out);
    }
  }
}

template <typename T>
void weighted_sums(const GatheredTile<T>& tile, int64_t first, int64_t end) {
  with_tokens(tile.tokens, [&](auto tokens) HWY_ATTR {
    LineFetcher fetcher(tile.ahead,
                        ceil_div((end - first) * tile.count, kGatheredVectors * kLanes));
    int64_t at = first;
    for (; at + kGatheredVectors * kLanes <= end; at += kGatheredVectors * kLanes)
      few_weighted_sums<tokens.value, kGatheredVectors>(tile, WholeVector{at}, fetcher);
    for (; at + kLanes <= end; at += kLanes)
      few_weighted_sums<tokens.value, 1>(tile, WholeVector{at}, fetcher);
    if (at < end) few_weighted_sums<tokens.value, 1>(tile, PartialVector{at, end - at}, fetcher);
  });
}

}  // namespace weft::cpu::HWY_NAMESPACE
