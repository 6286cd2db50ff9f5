// Prints the machine's float32 multiply-add peak in GFLOP/s: a register-only loop on every core.
#include <fmt/format.h>

#include <algorithm>

#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/peak_measurement.h"
#include "weft/backend/host.h"

int main() {
  namespace cpu = weft::cpu;
  cpu::set_thread_count(
      std::min(cpu::thread_count(), cpu::processor_quota().value_or(cpu::thread_count())));
  fmt::print("{:.1f}\n", 1000 * cpu::careful_peak_teraflops());
}
