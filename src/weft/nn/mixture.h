#pragma once

#include "weft/graph/experts.h"
#include "weft/nn/sequence.h"

namespace weft {

// What a router reports in training, for each row.
inline constexpr const char* kLoadReport = "load";        // The tokens that chose each expert.
inline constexpr const char* kBalanceReport = "balance";  // 1 for an even load; more is worse.
inline constexpr const char* kDroppedReport = "dropped";  // The choices past an expert's capacity.

struct RouterOptions {
  enum class Score { kLogit, kSoftmax, kSigmoid };
  // From the chosen experts' scores to their weights.
  enum class Weighting { kSoftmax, kShare, kSigmoid, kUnchanged };
  enum class Bias {
    kNone,
    kTrained,   // Part of the scores.
    kSteering,  // Bears on the choice, and not on the weights.
  };

  int64_t experts = 1;
  int64_t picks = 1;
  Score score = Score::kLogit;
  Weighting weighting = Weighting::kSoftmax;
  double scale = 1;  // Of the weights.
  Bias bias = Bias::kNone;
  // The experts come in groups, and a token chooses within those whose leaders score most together.
  int64_t groups = 1;
  int64_t group_picks = 1;
  int64_t group_leaders = 1;
  double capacity_factor =
      0;  // If positive, training gives an expert this much of its share of a row.
  bool reports_balance = false;
  bool routes_padding = false;
  std::string embed_name = "embed";  // For logical_axis_rules.

  bool operator==(const RouterOptions&) const = default;
};

struct MixtureOptions {
  RouterOptions router;
  int64_t width = 0;  // Of an expert.
  ExpertUnit unit;
  bool has_bias = false;
  bool weighs_inputs = false;  // Rather than the experts' outputs.
  bool shards_experts_on_fsdp = false;
  bool rounds_to_fp8 = true;  // If the dense layers do.

  bool operator==(const MixtureOptions&) const = default;
};

// An MLP for each expert, of which a router chooses a few for each token.
Tensor mixture_of_experts(const Scope& scope, const Tensor& x, const Sequence& sequence,
                          const MixtureOptions& options);

}  // namespace weft
