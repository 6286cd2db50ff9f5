#include "weft/plan/calibration/host_costs.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/base/stopwatch.h"
#include "weft/base/threads.h"
#include "weft/plan/statistics.h"

namespace weft::plan {
namespace {

constexpr int64_t kWalkedRows = 1024;
// Rows a page apart share a few sets of every cache. Rows of the other length spread over all.
constexpr int64_t kAliasedRow = 1024;
constexpr int64_t kSpreadRow = 336;
constexpr int64_t kWalkedArray = kWalkedRows * kAliasedRow;

// As XLA's loop for the transpose of a sum does.
void add_transposed(const float* first, const float* second, int64_t row, float* result) {
  for (int64_t column = 0; column < row; ++column) {
    for (int64_t i = 0; i < kWalkedRows; ++i)
      result[column * kWalkedRows + i] = first[i * row + column] + second[i * row + column];
  }
}

}  // namespace

HostCosts::HostCosts()
    : cores_(usable_cores()), arrays_(cores_, std::vector<float>(3 * kWalkedArray, 1)) {}

double HostCosts::nanoseconds_per_read(int64_t row_floats) {
  constexpr int kRounds = 3;
  std::vector<double> seconds(cores_);
  for_each_on_threads(cores_, cores_, [&](int64_t core) {
    float* const arrays = arrays_[core].data();
    const Stopwatch stopwatch;
    for (int round = 0; round < kRounds; ++round)
      add_transposed(arrays, arrays + kWalkedArray, row_floats, arrays + 2 * kWalkedArray);
    seconds[core] = stopwatch.seconds();
  });
  return 1e9 * upper_median(seconds) / static_cast<double>(2 * kRounds * kWalkedRows * row_floats);
}

// As malloc gets and returns a large block. XLA gives a loop that memory bounds the root of the
// number of cores.
double HostCosts::fresh_gb_per_second() const {
  constexpr size_t kBytes = 128 << 20;
  constexpr size_t kPiece = 1 << 20;
  constexpr size_t kSmallestPage = 4096;
  const Stopwatch stopwatch;
  void* const block =
      mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) fail("there is no memory left with which to time page faults");
  const auto threads = static_cast<int>(std::ceil(std::sqrt(cores_)));
  for_each_on_threads(kBytes / kPiece, threads, [&](int64_t piece) {
    volatile char* const first = static_cast<char*>(block) + piece * kPiece;
    for (size_t offset = 0; offset < kPiece; offset += kSmallestPage) first[offset] = 1;
  });
  munmap(block, kBytes);
  return kBytes / stopwatch.seconds() / 1e9;
}

void HostCosts::sample() {
  // A virtual machine may have handed idle pages back to its host, which a run of steps prevents.
  fresh_gb_per_second();
  fresh_.push_back(fresh_gb_per_second());
  strided_.push_back(nanoseconds_per_read(kSpreadRow));
  aliased_.push_back(nanoseconds_per_read(kAliasedRow));
}

void HostCosts::describe(Hardware& cpu) const {
  cpu.cores = cores_;
  cpu.fresh_memory_gb_per_second = upper_median(fresh_);
  cpu.strided_read_nanoseconds = upper_median(strided_);
  cpu.aliased_read_nanoseconds = std::max(cpu.strided_read_nanoseconds, upper_median(aliased_));
}

Hardware under_xla(Hardware cpu, bool has_library) {
  // From XLA's profiles; docs/calibrating.md says of what.
  constexpr double kBusy = 0.93;     // Of the cores' time, between a step's many small operations.
  constexpr double kEigen = 0.8;     // Of a library's rate.
  constexpr double kWidened = 0.78;  // bfloat16's rate over float32's, with no instruction for it.
  const bool is_wefts = cpu.platform == "cpu";
  if (!is_wefts && cpu.cores == 0) return cpu;
  if (cpu.cores == 0) {
    cpu.cores = usable_cores();
    cpu.fresh_memory_gb_per_second = 2 * std::sqrt(cpu.cores);
    cpu.strided_read_nanoseconds = 1.2;
    cpu.aliased_read_nanoseconds = 8;
  }
  // The plugin that Weft installs multiplies with Eigen.
  const double kernels = (has_library ? 1 : kEigen) / (is_wefts ? 1 : kEigen);
  const bool has_bfloat16 = cpu.matrix_teraflops > cpu.exact_teraflops;
  cpu.platform = "xla";
  cpu.float32_teraflops = cpu.exact_teraflops *= kernels;
  cpu.matrix_teraflops = !has_library   ? cpu.float32_teraflops
                         : has_bfloat16 ? cpu.matrix_teraflops * kernels
                                        : cpu.float32_teraflops * kWidened;
  cpu.efficiencies.matrix *= kBusy;
  cpu.vector_teraops *= kBusy;
  cpu.strided_read_nanoseconds /= kBusy;
  cpu.aliased_read_nanoseconds /= kBusy;
  return cpu;
}

}  // namespace weft::plan
