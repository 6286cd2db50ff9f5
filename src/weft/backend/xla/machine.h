#pragma once

#include <string>

namespace weft::xla {

// The accelerators that this process could use, found without loading a plugin.
struct Accelerators {
  int tpus = 0;
  std::string tpu_generation;  // As in topologies.tsv's shapes, such as v6e.
  int gpus = 0;                // NVIDIA's, after CUDA_VISIBLE_DEVICES.
};

// `root` is where /dev, /proc and /sys are found.
Accelerators find_accelerators(const std::string& root = "/");

// Whether the libraries are here with which cuDNN compiles its kernels for a card that is not.
bool can_plan_cudnn();

}  // namespace weft::xla
