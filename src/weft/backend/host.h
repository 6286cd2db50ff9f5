#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "weft/base/function_ref.h"
#include "weft/base/text.h"

namespace weft {
class Processes;
}  // namespace weft

// The host's processor and memory, for work that is no program, whichever back end a job has.
namespace weft::cpu {

// What this process may use of the machine, a container's limits included. `root` is where /proc
// and /sys are found.
int64_t available_memory(const std::string& root = "/");
// What this process has in memory now.
int64_t resident_memory();
// The bytes that `ulimit -v` and `ulimit -d` leave to allocate.
int64_t address_space_left();

// Covers [0, size) with ranges of `grain`, on the calling thread's pool.
void parallel_ranges(int64_t size, int64_t grain,
                     FunctionRef<void(int64_t begin, int64_t end)> body);
// Ends that pool, before another thread takes over the work with a pool of its own.
void release_threads();

// The pool's float32 multiply-adds on registers alone. This takes a hundredth of a second.
double peak_teraflops();
// Whether the processor multiplies bfloat16: with AVX-512 or AMX, or on Arm through oneDNN.
bool has_bfloat16_matmuls();
// Devices that hold copies of one value must compute the same bits, so all processes choose alike.
bool all_have_bfloat16_matmuls(Processes& processes);
// Whether it sums products of bytes in 32 bits. Older ones saturate at 16 on the way.
bool has_int8_matmuls();
// The instruction sets that it has and the kernels are compiled for, best first.
Strings instruction_sets();

struct Exponentials {
  float peak;
  float total;
};

// Replaces each logit with exp(logit - peak).
Exponentials exponentiate(std::span<float> logits);
float sum_of_squares(std::span<const float> values);
// gram[width, width] += transpose(rows) rows, where each row has `width` values.
void add_gram_matrix(std::span<const float> rows, int64_t width, float* gram);

}  // namespace weft::cpu
