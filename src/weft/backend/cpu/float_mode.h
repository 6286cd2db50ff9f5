#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

// The calling thread's rounding and its treatment of denormals.
namespace weft::cpu {

#if defined(__x86_64__)
inline constexpr uint64_t kFlushesDenormals = 0x8040;
inline uint64_t float_mode() { return _mm_getcsr() & ~unsigned{_MM_EXCEPT_MASK}; }
inline void set_float_mode(uint64_t bits) { _mm_setcsr(static_cast<unsigned>(bits)); }
#elif defined(__aarch64__)
inline constexpr uint64_t kFlushesDenormals = 1U << 24;
inline uint64_t float_mode() {
  uint64_t bits = 0;
  asm volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
inline void set_float_mode(uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits)); }
#else
#error "Weft supports x86-64 and 64-bit Arm"
#endif

}  // namespace weft::cpu
