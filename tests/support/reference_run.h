#pragma once

#include <cstring>

#include "support/files.h"
#include "support/safetensors.h"
#include "weft/data/batch.h"
#include "weft/io/safetensors.h"

namespace weft::testing {

template <typename T>
std::vector<T> read_values(const SafetensorsReader& file, const std::string& name) {
  const std::vector<std::byte> bytes = read_bytes(file, name);
  std::vector<T> values(bytes.size() / sizeof(T));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

// What MaxText trained on in one step of a reference run.
inline Batch reference_batch(const std::string& run, int64_t step) {
  const SafetensorsReader file(reference_path("maxtext-runs/" + run + "/batches.safetensors"));
  Batch batch(file.find("inputs")->shape[1], file.find("inputs")->shape[2]);
  const auto fill = [&](const char* name, std::vector<int32_t>& array) {
    std::copy_n(read_values<int32_t>(file, name).begin() + step * std::ssize(array), array.size(),
                array.begin());
  };
  fill("inputs", batch.field(Batch::kInputs));
  fill("inputs_position", batch.field(Batch::kPositions));
  fill("inputs_segmentation", batch.field(Batch::kSegments));
  fill("targets", batch.field(Batch::kTargets));
  fill("targets_segmentation", batch.field(Batch::kTargetSegments));
  return batch;
}

}  // namespace weft::testing
