#pragma once

#include <optional>

#include "weft/bench/launch.h"
#include "weft/io/json.h"
#include "weft/metrics/history.h"

namespace weft::bench {

// What a case's stages left, as far as they got.
struct Outcome {
  std::time_t start = std::time(nullptr);
  std::string error;                    // Empty on success.
  std::map<std::string, Json> answers;  // Of compile and simulate.
  History history;                      // Of train.
};

// Starts afresh, and stops at the first stage that fails. Nothing if a signal stopped it.
std::optional<Outcome> run_stages(const Launch& launch);

}  // namespace weft::bench
