#pragma once

#include "weft/train/objective.h"

namespace weft {

// Next-token cross-entropy, for pre-training and supervised fine-tuning.
class LanguageModelObjective final : public Objective {
 public:
  explicit LanguageModelObjective(double z_loss = 0) : z_loss_(static_cast<float>(z_loss)) {}

  NamedTensors loss(const LossInputs& in) const override {
    const CrossEntropyLoss sums =
        cross_entropy(in.model.hidden, in.model.projection, kEmbed, in.batch.targets,
                      in.batch.weights, {z_loss_, in.vocab_tiles, in.model.soft_cap});
    return {{metric::kLoss, sums.loss}, {metric::kZLoss, sums.z_loss}};
  }

 private:
  float z_loss_;
};

}  // namespace weft
