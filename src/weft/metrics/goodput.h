#pragma once

#include <string>

#include "weft/io/json_fwd.h"
#include "weft/metrics/history.h"

namespace weft {

// Where a run's time has gone, in seconds.
struct Goodput {
  double total() const;
  double share() const { return total() > 0 ? steps / total() : 0; }
  Goodput operator+(const Goodput& more) const;

  // As TensorBoard's scalars.
  Json to_json() const;
  std::string to_string() const;

  double steps = 0;
  double start_up = 0;
  double data = 0;
  double checkpoints = 0;
  double evaluation = 0;
  double redone = 0;
  double other = 0;
};

// The latest totals, with the steps since. Those from `first_step` on are about to be redone.
Goodput goodput_of(const History& history, int64_t first_step);
// The same, of the events in a folder.
Goodput goodput_before(const std::string& folder, int64_t first_step);

}  // namespace weft
