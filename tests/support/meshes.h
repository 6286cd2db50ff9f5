#pragma once

#include <fmt/format.h>

#include "support/configs.h"

namespace weft::testing {

// Turns "fsdp=2 dcn_data=2 key=value" into arguments for that many devices and one global batch.
inline std::string on_mesh(const std::string& layout, int64_t rows) {
  const Strings axes = {"data",
                        "fsdp",
                        "fsdp_transpose",
                        "sequence",
                        "context",
                        "context_autoregressive",
                        "context_usp_ulysses",
                        "tensor",
                        "tensor_transpose",
                        "tensor_sequence",
                        "expert",
                        "autoregressive",
                        "pipeline"};
  std::string arguments = " ici_fsdp_parallelism=1 dcn_data_parallelism=1";
  int64_t devices = 1;
  int64_t slices = 1;
  for (const std::string& word : words(layout)) {
    const Strings parts = split(word, '=');
    const bool is_dcn = parts[0].starts_with("dcn_");
    if (!is_dcn && !contains(axes, parts[0])) {
      arguments += ' ' + word;
      continue;
    }
    arguments += fmt::format(" {}{}_parallelism={}", is_dcn ? "" : "ici_", parts[0], parts[1]);
    devices *= std::stoi(parts[1]);
    slices *= is_dcn ? std::stoi(parts[1]) : 1;
  }
  return arguments + fmt::format(" cpu_device_count={} num_slices={} per_device_batch_size={}",
                                 devices, slices,
                                 (static_cast<double>(rows) + 0.01) / static_cast<double>(devices));
}

}  // namespace weft::testing
