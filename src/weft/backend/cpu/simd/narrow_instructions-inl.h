// The instructions that multiply several narrow numbers in each 32-bit lane. Highway 1.0 has none
// of them, and assembly lets one of its targets hold those that only some of its processors have.
//
// Each kind has these, where `x` is four signed bytes:
//   add_bytes(sums, weights, x)      for int8 weights, plus kByteOffset
//   add_nibbles(part, codes, x)      for unsigned codes of four bits, at most four times in a row
//   add_part(sums, part, factor(n))  adds that part, n times
//   add_halves(sums, a, b)           for pairs of 16 bits
namespace weft::cpu::HWY_NAMESPACE {

using Halves = hn::Repartition<int16_t, Ints>;

HWY_INLINE Words splat_word(int32_t word) { return hn::Set(Ints(), word); }
HWY_INLINE hn::Vec<Halves> as_halves(Words words) { return hn::BitCast(Halves(), words); }

#if HWY_ARCH_X86

#undef WEFT_VNNI
#undef WEFT_INTRINSIC
#if HWY_TARGET == HWY_AVX2
#define WEFT_VNNI(name, sums, a, b) \
  asm("%{vex%} " name " %2, %1, %0" : "+x"((sums).raw) : "x"((a).raw), "x"((b).raw))
#define WEFT_INTRINSIC(name) _mm256_##name
#else
#define WEFT_VNNI(name, sums, a, b) \
  asm(name " %2, %1, %0" : "+v"((sums).raw) : "v"((a).raw), "v"((b).raw))
#define WEFT_INTRINSIC(name) _mm512_##name
#endif

struct Vnni {
  static constexpr const char* kName = "VNNI";
  static constexpr int32_t kByteOffset = 128;  // One operand must be unsigned.

  static bool is_supported() {
    return kLanes == 16 ? __builtin_cpu_supports("avx512vnni") : __builtin_cpu_supports("avxvnni");
  }
  HWY_INLINE static Words add_bytes(Words sums, Words weights, Words x) {
    WEFT_VNNI("vpdpbusd", sums, weights, x);
    return sums;
  }
  HWY_INLINE static Words add_halves(Words sums, Words a, Words b) {
    WEFT_VNNI("vpdpwssd", sums, a, b);
    return sums;
  }
  HWY_INLINE static Words add_nibbles(Words part, Words codes, Words x) {
    return add_bytes(part, codes, x);
  }
  // A part is at most 16 * 15 * 127, so its low half holds it.
  HWY_INLINE static Words factor(Words n) { return hn::And(n, splat_word(0xFFFF)); }
  HWY_INLINE static Words add_part(Words sums, Words part, Words n) {
    return add_halves(sums, part, n);
  }
};

// Its pairs of products saturate at 16 bits, so a weight gives its sign to the activation.
struct ByteMultiply {
  static constexpr const char* kName = "vpmaddubsw";
  static constexpr int32_t kByteOffset = 0;

  static bool is_supported() { return true; }
  HWY_INLINE static Words pairs(Words codes, Words x) {
    return {WEFT_INTRINSIC(maddubs_epi16)(codes.raw, x.raw)};
  }
  HWY_INLINE static Words add_bytes(Words sums, Words weights, Words x) {
#if HWY_TARGET == HWY_AVX2
    x.raw = _mm256_sign_epi8(x.raw, weights.raw);
#else
    x.raw = _mm512_mask_sub_epi8(x.raw, _mm512_movepi8_mask(weights.raw), splat_word(0).raw, x.raw);
#endif
    return add_halves(sums, pairs({WEFT_INTRINSIC(abs_epi8)(weights.raw)}, x), splat_word(0x10001));
  }
  HWY_INLINE static Words add_halves(Words sums, Words a, Words b) {
    return sums + Words{WEFT_INTRINSIC(madd_epi16)(a.raw, b.raw)};
  }
  HWY_INLINE static Words add_nibbles(Words part, Words codes, Words x) {
    return hn::BitCast(Ints(), as_halves(part) + as_halves(pairs(codes, x)));
  }
  HWY_INLINE static Words factor(Words n) { return hn::Or(Vnni::factor(n), hn::ShiftLeft<16>(n)); }
  HWY_INLINE static Words add_part(Words sums, Words part, Words n) {
    return add_halves(sums, part, n);
  }
};

using IntegerInstructions = std::tuple<Vnni, ByteMultiply>;

#else

struct DotProduct {
  static constexpr const char* kName = "sdot";
  static constexpr int32_t kByteOffset = 0;

  static bool is_supported() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
  HWY_INLINE static Words add_bytes(Words sums, Words weights, Words x) {
    asm(".arch armv8.2-a+crypto+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sums.raw)
        : "w"(weights.raw), "w"(x.raw));
    return sums;
  }
  HWY_INLINE static Words add_halves(Words sums, Words a, Words b) {
    const int16x8_t left = as_halves(a).raw;
    const int16x8_t right = as_halves(b).raw;
    return sums + Words(vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)),
                                   vmull_high_s16(left, right)));
  }
  HWY_INLINE static Words add_nibbles(Words part, Words codes, Words x) {
    return add_bytes(part, codes, x);
  }
  HWY_INLINE static Words factor(Words n) { return n; }
  HWY_INLINE static Words add_part(Words sums, Words part, Words n) { return sums + part * n; }
};

using IntegerInstructions = std::tuple<DotProduct>;

#endif

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX3_DL

struct BFloat16Pairs {
  static constexpr const char* kName = "vdpbf16ps";

  // Intel's is no faster than float32.
  static bool is_supported() {
    return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
  }
  HWY_INLINE static void round(const float* x, int32_t* to) {
    __m256i rounded;
    asm("vcvtneps2bf16 %1, %0" : "=v"(rounded) : "v"(load(x).raw));
    std::memcpy(to, &rounded, sizeof(rounded));
  }
  HWY_INLINE static Vec add_pairs(Vec sums, Words weights, Words x) {
    WEFT_VNNI("vdpbf16ps", sums, weights, x);
    return sums;
  }
};

using BFloat16Instructions = std::tuple<BFloat16Pairs>;

#else

using BFloat16Instructions = std::tuple<>;

#endif

}  // namespace weft::cpu::HWY_NAMESPACE
