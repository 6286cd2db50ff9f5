#include "weft/plan/yardstick.h"

#include "weft/backend/cpu/limits.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/config/builtin.h"
#include "weft/config/fine_tuning.h"
#include "weft/io/paths.h"
#include "weft/plan/operation_work.h"

namespace weft::plan {
namespace {

std::optional<Hardware> described_chip(const std::string& kind, const xla::DeviceTraits& devices) {
  if (const auto text = builtin_file("hardware/" + chip_of_kind(kind) + ".yml"))
    return parse_hardware(std::string(*text), kind);
  try {
    Hardware local = find_hardware("");
    if (local.platform == platform_name(devices)) return local;
  } catch (const Error& error) {
    if (is_file(local_hardware_path())) log_warning("{}", error.what());
  }
  log_info("the peak of {} is unknown, so there is no MFU; `weft calibrate` measures it", kind);
  return std::nullopt;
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

Yardstick yardstick_for(const Config& config, Backend& backend,
                        const std::optional<xla::DeviceTraits>& devices) {
  Yardstick yardstick;
  yardstick.flops_of = [length = row_length(config)](const Tensor& result) {
    return flops_of(work_of(result.node(), {.row_length = length}));
  };
  if (!devices) {
    yardstick.teraflops = backend.measure_teraflops();
  } else if (devices->platform == "cpu") {
    yardstick.teraflops =
        cpu::peak_teraflops() / static_cast<double>(backend.local_devices().size());
  } else if (const std::optional<Hardware> chip = described_chip(backend.device_kind(), *devices)) {
    yardstick.teraflops = chip->matrix_teraflops / chip->devices_per_chip;
    yardstick.bytes_per_second = 1e9 * chip->memory_gb_per_second / chip->devices_per_chip;
  }
  return yardstick;
}

}  // namespace weft::plan
