// For each format of integer weights: how activations are narrowed to suit it, and how a vector of
// its columns, held in registers for one group of the depth, multiplies them.
namespace weft::cpu::HWY_NAMESPACE {

inline constexpr int64_t kByteGroup = group_depth(NumberFormat::kInt8);

// Absmax scaling. Gives the sums of each half's codes. As integers, a NaN is the largest size, and
// so reaches the scale.
HWY_INLINE std::array<int32_t, 2> quantize_group(const float* x, ActivationGroup& group) {
  constexpr float kLargestCode = 127;
  constexpr float kLeastPeak = 0x1p-100F;
  Words sizes = hn::BitCast(Ints(), splat(kLeastPeak));
  for (int64_t at = 0; at < kByteGroup; at += kLanes)
    sizes = hn::Max(sizes, hn::BitCast(Ints(), hn::Abs(load(x + at))));
  const Vec peak = hn::BitCast(Floats(), hn::MaxOfLanes(Ints(), sizes));
  const Vec inverse = splat(kLargestCode / hn::GetLane(peak));
  group.scale = hn::GetLane(peak) * (1 / kLargestCode);

  // The second half's sum rides in the upper 16 bits.
  const hn::Rebind<int8_t, Ints> bytes;
  Words both = splat_word(0);
  for (int64_t at = 0; at < kByteGroup; at += kLanes) {
    const Words codes = hn::NearestInt(load(x + at) * inverse);
    hn::StoreU(hn::DemoteTo(bytes, codes), bytes, reinterpret_cast<int8_t*>(&group.words) + at);
    both = both + (at < kByteGroup / 2 ? codes : hn::ShiftLeft<16>(codes));
  }
  const auto sums = static_cast<uint32_t>(hn::GetLane(hn::SumOfLanes(Ints(), both)));
  return {static_cast<int16_t>(sums), static_cast<int16_t>((sums + 0x8000) >> 16)};
}

template <typename Isa>
struct Int8Weights {
  static constexpr NumberFormat kFormat = NumberFormat::kInt8;
  static constexpr bool kHasSteps = false;
  static constexpr int kRows = kLanes == 8 ? 2 : 4;
  using Sums = Words;

  // An implicit constructor would lack the target's attributes, which NEON's vectors need.
  HWY_INLINE Int8Weights() = default;

  HWY_INLINE static void narrow(const float* x, ActivationGroup& group) {
    const auto [first, second] = quantize_group(x, group);
    group.sums = -Isa::kByteOffset * (first + second);
  }

  HWY_INLINE void read(const int32_t* codes, const int32_t* /*steps*/) {
    const Words offsets = splat_word(static_cast<int32_t>(Isa::kByteOffset * 0x01010101U));
    for (int k = 0; k < kGroupWords; ++k)
      held[k] = hn::Xor(load_words(codes + k * kLineWords), offsets);
  }
  HWY_INLINE Sums start(const ActivationGroup& group) const {
    return splat_word(Isa::kByteOffset == 0 ? 0 : group.sums);
  }
  HWY_INLINE void add(Sums& sums, int k, Words x) const { sums = Isa::add_bytes(sums, held[k], x); }
  HWY_INLINE static Vec finish(Sums sums, const ActivationGroup& group, Vec total) {
    return hn::MulAdd(hn::ConvertTo(Floats(), sums), splat(group.scale), total);
  }

  Words held[kGroupWords];
};

// A weight is (code + 8) * step + least, and two of its groups span one of the activations'.
// Without groups, each step is 1 and each offset 0.
template <typename Isa, bool kHasGroups>
struct Int4Weights {
  static_assert(kByteGroup == 2 * kGroupDepth);
  static constexpr NumberFormat kFormat = NumberFormat::kInt4;
  static constexpr bool kHasSteps = kHasGroups;
  static constexpr int kRows = kLanes == 8 ? 1 : 2;
  struct Sums {
    HWY_INLINE Sums() = default;
    HWY_INLINE Sums(Words of_whole, Words of_part) : whole(of_whole), part(of_part) {}

    Words whole;
    Words part;
  };

  HWY_INLINE Int4Weights() = default;

  // A word's low nibbles are its even codes, so the even activations go first.
  HWY_INLINE static void narrow(const float* x, ActivationGroup& group) {
    const auto [first, second] = quantize_group(x, group);
    group.sums = static_cast<int32_t>((first & 0xFFFF) | static_cast<uint32_t>(second) << 16);
    constexpr std::array<int8_t, 16> kOrder = {0, 2,  4,  6,  1, 3,  5,  7,
                                               8, 10, 12, 14, 9, 11, 13, 15};
    const hn::CappedTag<int8_t, kOrder.size()> bytes;
    for (int64_t at = 0; at < kByteGroup; at += kOrder.size()) {
      int8_t* const own = reinterpret_cast<int8_t*>(&group.words) + at;
      hn::StoreU(hn::TableLookupBytes(hn::LoadU(bytes, own), hn::LoadU(bytes, kOrder.data())),
                 bytes, own);
    }
  }

  HWY_INLINE void read(const int32_t* codes, const int32_t* steps) {
    const Words nibbles = splat_word(0x0F0F0F0F);
    const Words eights = splat_word(0x08080808);
    for (int k = 0; k < kGroupWords; k += 2) {
      const Words words = load_words(codes + k / 2 * kLineWords);
      held[k] = hn::Xor(hn::And(words, nibbles), eights);
      held[k + 1] = hn::Xor(hn::And(hn::ShiftRight<4>(words), nibbles), eights);
    }
    const auto pairs = as_halves(kHasGroups ? load_words(steps) : splat_word(0x00010001));
    const auto both = hn::ShiftRight<8>(hn::ShiftLeft<8>(pairs));
    static_assert(kOffsetUnit == 4);
    least = hn::BitCast(Ints(), hn::ShiftLeft<2>(hn::ShiftRight<8>(pairs) - both - both));
    step[0] = Isa::factor(hn::ShiftRight<16>(hn::ShiftLeft<16>(hn::BitCast(Ints(), both))));
    step[1] = Isa::factor(hn::ShiftRight<16>(hn::BitCast(Ints(), both)));
  }
  HWY_INLINE Sums start(const ActivationGroup& group) const {
    return {Isa::add_halves(splat_word(0), least, splat_word(group.sums)), splat_word(0)};
  }
  HWY_INLINE void add(Sums& sums, int k, Words x) const {
    sums.part = Isa::add_nibbles(k % 4 == 0 ? splat_word(0) : sums.part, held[k], x);
    if (k % 4 == 3) sums.whole = Isa::add_part(sums.whole, sums.part, step[k / 4]);
  }
  HWY_INLINE static Vec finish(const Sums& sums, const ActivationGroup& group, Vec total) {
    return Int8Weights<Isa>::finish(sums.whole, group, total);
  }

  Words held[kGroupWords];
  Words step[2];
  Words least;
};

template <typename Isa>
using GroupedWeights = Int4Weights<Isa, true>;
template <typename Isa>
using ScreenWeights = Int4Weights<Isa, false>;

}  // namespace weft::cpu::HWY_NAMESPACE
