#pragma once

#include <cstdint>

// What the calling thread's pool can do at best, and what the process may still take.
namespace weft::cpu {

// Float32 multiply-adds on registers alone. This takes a hundredth of a second.
double peak_teraflops();
// The same, as the best of two seconds.
double careful_peak_teraflops();
// Of bfloat16 matmuls, on a processor that has them: its AVX-512 instruction on registers alone, or
// oneDNN's kernel where AMX makes that faster.
double bfloat16_peak_teraflops();
// Read and written, in an array that no cache holds.
double memory_bytes_per_second();

// The bytes that `ulimit -v` and `ulimit -d` leave to allocate.
int64_t address_space_left();

}  // namespace weft::cpu
