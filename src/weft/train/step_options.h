#pragma once

#include <memory>

#include "weft/backend/compile_options.h"
#include "weft/base/setting.h"
#include "weft/models/accounting.h"
#include "weft/optim/optimizer.h"
#include "weft/train/auxiliary_losses.h"

namespace weft {

struct NamedRemat {
  std::string name;
  RematPolicy policy;
};

// All that shapes the programs of training.
struct StepOptions {
  ModelOptions model;
  ShardingOptions sharding;
  ShardingOptions evaluation_sharding;
  OptimizerOptions optimizer;
  std::shared_ptr<const Objective> objective;
  AuxiliaryLosses auxiliary_losses;
  CompileOptions compile;

  // Of a microbatch, on all devices together.
  int64_t rows = 1;
  std::optional<int64_t> evaluation_rows;  // Nothing if the run never evaluates.
  int64_t accumulation_steps = 1;
  int64_t row_length = 0;
  int64_t document_length = 0;  // Less than a row's, if that holds a pair of answers.
  RowWork row_work;

  int64_t seed = 0;
  double dropout_rate = 0;
  double adapter_dropout_rate = 0;
  int64_t vocab_tiles = 1;
  DType gradient_dtype = DType::kFloat32;
  std::optional<NumberFormat> frozen_format;  // Of QLoRA's frozen matrices.

  // The policies to try, from the least recomputation to the most.
  std::vector<NamedRemat> remat = {{"none"}};
  Setting<bool> scans_layers;   // Unless it is set, the faster way is taken.
  bool is_precompiled = false;  // Its form was chosen when it was compiled.
};

}  // namespace weft
