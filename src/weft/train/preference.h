#pragma once

#include "weft/config/config.h"
#include "weft/models/decoder.h"
#include "weft/train/batch_input.h"

namespace weft {

// Direct preference optimization. A row's first segment has the chosen answer, and its second the
// rejected one.
class Preference {
 public:
  explicit Preference(const Config& config)
      : beta_(config.real("dpo.dpo_beta")), smoothing_(config.real("dpo.dpo_label_smoothing")) {}

  // Sums over the batch's pairs, each times `weight`.
  struct Sums {
    Tensor loss;
    Tensor right;   // Pairs in which the chosen answer has gained more on the reference.
    Tensor margin;  // Beta times that difference.
  };
  Sums operator()(const DecoderOutputs& out, const DecoderOutputs& reference,
                  const BatchTensors& batch, const Tensor& weight,
                  const CrossEntropyOptions& options) const;

 private:
  double beta_;
  double smoothing_;
};

}  // namespace weft
