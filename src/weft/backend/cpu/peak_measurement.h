#pragma once

#include "weft/backend/host.h"

// What the calling thread's pool can do at best.
namespace weft::cpu {

// As peak_teraflops(), but the best of two seconds.
double careful_peak_teraflops();
// Of bfloat16 matmuls, on a processor that has them: its AVX-512 instruction on registers alone, or
// oneDNN's kernel where AMX makes that faster.
double bfloat16_peak_teraflops();
// Read and written, in an array that no cache holds.
double memory_bytes_per_second();

}  // namespace weft::cpu
