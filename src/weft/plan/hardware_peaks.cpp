#include "weft/plan/hardware_peaks.h"

#include "weft/backend/host.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/config/builtin.h"
#include "weft/config/fine_tuning.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/job/options/backend.h"
#include "weft/plan/operation_work.h"

namespace weft::plan {
namespace {

std::optional<Hardware> described_chip(const std::string& kind, const xla::DeviceTraits& devices) {
  if (std::optional<Hardware> known = builtin_chip(chip_of_kind(kind))) return known;
  try {
    Hardware local = find_hardware("");
    if (local.platform == platform_name(devices)) return local;
  } catch (const Error& error) {
    if (is_file(local_hardware_path())) log_warning("{}", error.what());
  }
  log_info("the peak of {} is unknown, so there is no MFU; `weft calibrate` measures it", kind);
  return std::nullopt;
}

double peak_of_arithmetic(const Hardware& chip, const Config& config) {
  if (config.text("dtype") != "float32") return chip.matrix_teraflops;
  return multiplies_exactly(config) ? chip.exact_teraflops : chip.float32_teraflops;
}

}  // namespace

std::string chip_of_kind(const std::string& kind) {
  // The first match counts. These cards' other forms are slower than the ones described.
  constexpr std::array<std::array<const char*, 2>, 14> kMarks = {{{"h100 pcie", ""},
                                                                  {"nvl", ""},
                                                                  {"gb200", ""},
                                                                  {"v5 lite", "v5e"},
                                                                  {"v5e", "v5e"},
                                                                  {"v6 lite", "v6e"},
                                                                  {"v6e", "v6e"},
                                                                  {"tpu v5", "v5p"},
                                                                  {"tpu v4", "v4"},
                                                                  {"7x", "tpu7x"},
                                                                  {"a100-", "a100"},
                                                                  {"h100", "h100"},
                                                                  {"h200", "h200"},
                                                                  {"b200", "b200"}}};
  for (const auto& [mark, chip] : kMarks) {
    if (to_lower(kind).find(mark) != std::string::npos) return chip;
  }
  return "";
}

// The names of some TPUs' topologies count cores, and not devices.
std::string topology_of(const Hardware& chip, int64_t devices) {
  for (const TableRow& row : builtin_table("topologies.tsv")) {
    if (row.at("name").starts_with(chip.name + '-') &&
        row.at("devices_per_slice") == std::to_string(devices))
      return row.at("name");
  }
  return fmt::format("{}-{}", chip.name, devices);
}

HardwarePeaks hardware_peaks(const Config& config, Backend& backend,
                             const std::optional<xla::DeviceTraits>& devices) {
  HardwarePeaks peaks;
  peaks.flops_of = [length = row_length(config)](const Tensor& result) {
    return flops_of(work_of(result.node(), {.row_length = length}));
  };
  const auto sharers = static_cast<double>(backend.local_devices().size());
  if (!devices) {
    peaks.teraflops = backend.measure_teraflops(training_compile_options(config));
    // An instruction multiplies four times as many bytes as floats.
    if (config.value("quantization") == "int8" && cpu::has_int8_matmuls())
      peaks.teraflops = std::max(peaks.teraflops, 4 * cpu::peak_teraflops() / sharers);
  } else if (devices->platform == "cpu") {
    peaks.teraflops = cpu::peak_teraflops() / sharers;
  } else if (const std::optional<Hardware> chip = described_chip(backend.device_kind(), *devices)) {
    peaks.teraflops = peak_of_arithmetic(*chip, config) / chip->devices_per_chip;
    peaks.bytes_per_second = 1e9 * chip->memory_gb_per_second / chip->devices_per_chip;
  }
  return peaks;
}

}  // namespace weft::plan
