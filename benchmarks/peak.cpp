// Prints the machine's float32 multiply-add peak in GFLOP/s: a register-only loop on every core.
#include <fmt/format.h>

#include "weft/backend/cpu/peak_measurement.h"

int main() { fmt::print("{:.1f}\n", 1000 * weft::cpu::careful_peak_teraflops()); }
