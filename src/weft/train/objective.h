#pragma once

#include <functional>
#include <map>

#include "weft/metrics/metrics.h"
#include "weft/models/decoder.h"
#include "weft/runtime/weights.h"
#include "weft/train/batch_input.h"

namespace weft {

// A model that an objective runs on the same batch, and that training leaves as it is.
struct FrozenModel {
  std::string name;
  // Null for a snapshot of the trained model at the run's start, which checkpoints then hold.
  Weights* weights = nullptr;
};

// Runs the frozen model of that name; or for kParameterGroup the trained one, with no gradient.
using FrozenForward = std::function<DecoderOutputs(const std::string& name, const BatchTensors&)>;

// What a loss is computed from. The logits never exist whole, so there are hidden states and the
// output projection in their place.
struct LossInputs {
  // Of each scored target, and 0 elsewhere.
  Tensor log_probs(const DecoderOutputs& of) const {
    return log_probs(of, batch.targets, to_float(less(0, batch.weights)));
  }
  Tensor log_probs(const DecoderOutputs& of, const Tensor& targets, const Tensor& mask) const {
    return token_log_probs(of.hidden, of.projection, kEmbed, targets, mask,
                           {0, vocab_tiles, of.soft_cap});
  }

  const DecoderOutputs& model;
  const std::map<std::string, DecoderOutputs>& frozen;
  const BatchTensors& batch;
  // In training, the whole step that `batch` is a microbatch of, and whose weights add up to 1.
  // Null in evaluation, where each scored token has the weight 1.
  const BatchTensors* step;
  int64_t vocab_tiles;
  FrozenForward run_frozen;  // For other tokens than the batch's.
};

// What training minimizes, and what it reports beside.
class Objective {
 public:
  virtual ~Objective() = default;

  // What it reads of a batch, beyond the fields that every batch has.
  virtual BatchFields fields() const { return {}; }
  // Adds those of them that follow from the others, and so need not come with the data.
  virtual void add_fields(Batch& /*batch*/, int64_t /*microbatch_rows*/) const {}
  virtual std::vector<FrozenModel> frozen_models() const { return {}; }
  // Those of its metrics that are logged under their own names.
  virtual std::vector<OwnMetric> own_metrics() const { return {}; }

  // What the loss is a mean over, as int32.
  virtual Tensor count(const BatchTensors& batch) const { return batch.scored_tokens; }
  // metric::kLoss and any other scalars, by name. In training each is the microbatch's share of the
  // step's mean, so that microbatches add up. In evaluation each is a sum.
  virtual NamedTensors loss(const LossInputs& in) const = 0;
};

}  // namespace weft
