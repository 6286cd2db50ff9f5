#pragma once

#include "weft/models/options.h"

namespace weft {

// Those that are trained, as in MaxText.
int64_t count_parameters(const ModelOptions& options);

// Useful work in a forward and backward pass, counted as MaxText does: no recomputation, and half
// of the attention scores.
struct Teraflops {
  double weights;
  double attention;

  double total() const { return weights + attention; }
};

Teraflops training_teraflops(const ModelOptions& options, double rows, int64_t length);

// Fills in num_parameters and per_device_tflops, if Weft can build the model.
void derive_accounting(Config& config);

}  // namespace weft
