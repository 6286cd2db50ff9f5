#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "weft/base/error.h"

namespace weft {

namespace metric {

// Every step has these. The loss includes the z-loss and the auxiliary losses.
inline constexpr const char* kLoss = "loss";
inline constexpr const char* kCount = "scored_tokens";  // Or whatever else the loss is a mean over.
inline constexpr const char* kLearningRate = "learning_rate";
inline constexpr const char* kRawGradientNorm = "raw_gradient_norm";
inline constexpr const char* kGradientNorm = "gradient_norm";
inline constexpr const char* kParameterNorm = "parameter_norm";

inline constexpr const char* kZLoss = "z_loss";
// With MoE: the busiest expert's tokens over the mean, in the worst layer; and the tokens that had
// no room, counted for each expert in each layer.
inline constexpr const char* kBalanceLoss = "balance_loss";
inline constexpr const char* kExpertImbalance = "expert_imbalance";
inline constexpr const char* kDroppedTokens = "dropped_tokens";
// With multi-token prediction: its loss, its guesses, and those that the model then agreed with.
inline constexpr const char* kPredictionLoss = "prediction_loss";
inline constexpr const char* kGuesses = "guesses";
inline constexpr const char* kAcceptedGuesses = "accepted_guesses";

}  // namespace metric

// A step's means, or an evaluation's sums, by name.
struct Metrics {
  // Throws if it is missing, so that a metric never reads as 0 by mistake.
  double operator[](const std::string& name) const {
    if (!has(name)) fail("there is no metric '{}'", name);
    return values.at(name);
  }
  bool has(const std::string& name) const { return values.contains(name); }
  // Of an evaluation's sums.
  double mean(const std::string& name) const { return (*this)[name] / (*this)[metric::kCount]; }

  Metrics& operator+=(const Metrics& other) {
    for (const auto& [name, value] : other.values) values[name] += value;
    return *this;
  }

  std::map<std::string, double> values;
};

// One of an objective's metrics: its name in the log, and its field after "learning/" or "eval/".
struct OwnMetric {
  std::string name;
  std::string field;
  // The metric that counts the rows that it is a mean over, if those are not all. Where there are
  // no such rows, it is left out.
  std::string mean_over;
};

// For each device.
struct StepCost {
  double seconds;
  double tokens;  // Padding included, as in MaxText.
  double teraflops;
  // These are 0 if unknown.
  double peak_teraflops = 0;
  int64_t memory_bytes = 0;

  double mfu() const { return teraflops / seconds / peak_teraflops; }
};

}  // namespace weft
