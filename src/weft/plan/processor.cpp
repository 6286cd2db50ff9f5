#include "weft/plan/processor.h"

#include <algorithm>
#include <cmath>

#include "weft/base/arithmetic.h"

namespace weft::plan {
namespace {

constexpr double kTera = 1e12;

// A chip with no 8-bit unit widens such operands to bfloat16.
double teraflops_of(const Hardware& chip, Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::kBFloat16) return chip.matrix_teraflops;
  if (arithmetic == Arithmetic::kFloat32) return chip.float32_teraflops;
  if (arithmetic == Arithmetic::kExact) return chip.exact_teraflops;
  const double peak = arithmetic == Arithmetic::kInt8 ? chip.int8_teraops : chip.float8_teraflops;
  return peak > chip.matrix_teraflops ? peak * chip.efficiencies.eight_bit : chip.matrix_teraflops;
}

// A GPU's multiprocessors take tiles of the result in waves, and the last is half empty on average.
// For less than a wave, its library picks smaller tiles.
double last_wave_factor(const Hardware& chip, const Matmul& product) {
  constexpr double kTile = 128 * 256;
  if (chip.multiprocessors == 0) return 1;
  const double waves = product.count * static_cast<double>(product.rows) *
                       static_cast<double>(product.columns) / (kTile * chip.multiprocessors);
  return 1 + 0.5 / std::max(1.0, waves);
}

// A ring writes what arrives and reads it to pass it on. A reduction also reads the device's own
// part.
double passes_over_memory(Activity activity) {
  if (activity == Activity::kToHost || activity == Activity::kFromHost) return 1;
  return activity == Activity::kAllReduce ? 5 : activity == Activity::kReduceScatter ? 3 : 2;
}

}  // namespace

Processor::Processor(const Hardware& hardware, const Run& run)
    : chip_(hardware), sharers_(hardware.devices_per_chip * static_cast<double>(run.sharers)) {}

double Processor::seconds_of(const Task& task) const {
  const Efficiencies& reaches = chip_.efficiencies;
  double matrix = 0;
  for (const Matmul& product : task.products)
    matrix += seconds_of(product, task.activity == Activity::kAttention);
  const double vector = task.vector_operations / rate_of(chip_.vector_teraops);
  // A TPU's two units work side by side. Elsewhere they take turns on the same cores.
  double arithmetic = chip_.platform == "tpu" ? std::max(matrix, vector) : matrix + vector;
  double memory = seconds_to_move(task.bytes);
  if (chip_.cores > 0) add_cpu_costs(task, arithmetic, memory);
  // This is why a narrow matmul is less efficient than a wide one.
  const double exposed = matrix > 0 ? reaches.memory_exposure * std::min(arithmetic, memory) : 0;
  return std::max(arithmetic, memory) + exposed +
         task.indexed_rows * reaches.indexed_row_nanoseconds * 1e-9 +
         chip_.launch_microseconds * 1e-6;
}

// A loop with few threads leaves cores idle, though about two of XLA's operations run side by side.
// XLA itself takes the root of the number of cores to be enough for the memory's bandwidth.
void Processor::add_cpu_costs(const Task& task, double& arithmetic, double& memory) const {
  const double busy =
      task.threads > 0 ? std::min(chip_.cores, 2 * task.threads * sharers_) : chip_.cores;
  const double stalls = (task.strided_reads - task.aliased_reads) * chip_.strided_read_nanoseconds +
                        task.aliased_reads * chip_.aliased_read_nanoseconds;
  arithmetic = (arithmetic * chip_.cores + stalls * 1e-9 * sharers_) / busy;
  memory *= std::max(1.0, std::sqrt(chip_.cores) / busy);
  if (chip_.fresh_memory_gb_per_second > 0)
    memory += task.fresh_bytes * sharers_ / (chip_.fresh_memory_gb_per_second * 1e9);
}

double Processor::memory_seconds_of(const Task& transfer) const {
  // A device's own share stays where it is.
  const auto members = static_cast<double>(transfer.group.size());
  const double travels =
      members > 1 && transfer.activity != Activity::kPermute ? 1 - 1 / members : 1;
  return seconds_to_move(transfer.bytes * travels * passes_over_memory(transfer.activity));
}

double Processor::seconds_of(const Matmul& product, bool is_attention) const {
  const Efficiencies& reaches = chip_.efficiencies;
  const double peak = rate_of(teraflops_of(chip_, product.arithmetic));
  const auto rows = static_cast<double>(product.rows);
  const auto columns = static_cast<double>(product.columns);
  // Here rows and columns are queries and keys. Their softmax, and not the tile, sets the pace.
  if (is_attention) {
    return product.count * rows * columns *
           (2 * static_cast<double>(product.depth) / (peak * reaches.attention) +
            reaches.softmax_operations / rate_of(chip_.vector_teraops));
  }
  // The matrix unit holds a tile of one operand, and the other's rows stream past it.
  const auto padded = [&](int64_t size) {
    return static_cast<double>(round_up(size, static_cast<int64_t>(chip_.matrix_tile)));
  };
  const double area = std::min(rows * padded(product.columns), columns * padded(product.rows));
  return 2 * product.count * area * padded(product.depth) * last_wave_factor(chip_, product) /
         (peak * reaches.matrix * (product.is_grouped ? reaches.grouped : 1));
}

double Processor::rate_of(double teraops) const {
  return teraops * kTera * chip_.sustained_clock / sharers_;
}

double Processor::seconds_to_move(double bytes) const {
  return bytes * sharers_ / (chip_.memory_gb_per_second * 1e9 * chip_.efficiencies.memory);
}

}  // namespace weft::plan
