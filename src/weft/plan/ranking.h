#pragma once

#include "weft/plan/layouts.h"
#include "weft/plan/simulation.h"

// Orders layouts by no more than their estimates can tell. docs/planning.md states the rule.
namespace weft::plan {

// The share of memory that a plan keeps free, which is how far an estimate may be under a compiler.
inline constexpr double kUsualMargin = 0.1;

enum class Room { kToSpare, kInsideMargin, kNone };

// How a layout stands among the others. Shares are of its speed.
struct Standing {
  Room room = Room::kNone;
  Strings unmeasured;            // Its interval's, less what no layout avoids.
  double extra_uncertainty = 0;  // That those add.
  double lead = 0;               // Over the fastest layout of the best measured kind.
  double resolution = 0;         // The same for all.
  bool is_outdone = false;       // By one as simple, on the same mesh.
};

struct Candidate {
  // Less its extra uncertainty.
  double sure_speed() const {
    return estimate.tokens_per_second / (1 + standing.extra_uncertainty);
  }

  Strings arguments;  // To add to the user's own.
  Run run;            // Without its workload.
  Estimate estimate = {};
  LayoutKind kind;
  bool is_rough = false;       // Simulated in a loop, though its layers might be unrolled.
  int64_t verified_bytes = 0;  // The compiler's peak, if that has fitted it.
  Standing standing;
};

// A compiler's word takes the place of the device's margin, and not of the host's.
Room room_of(const Candidate& candidate, double margin);

// Those with memory to spare, then those inside the margin, each best first; and then those that do
// not fit, from the smallest up. The order in which they are given does not matter.
std::vector<Candidate> ranked(std::vector<Candidate> all, double margin);

// For two of one ranking.
bool are_tied(const Candidate& one, const Candidate& other);

// The places in a ranking, in order, of up to `count` layouts that have as much room as the first
// and differ as much as they can.
std::vector<size_t> varied_places(const std::vector<Candidate>& ranking, int64_t count);

// Why it is not the first of their ranking, in words.
std::string why_behind(const Candidate& other, const Candidate& first);

// A sentence on what sets it apart from the measured runs, and from the other layouts. Empty if
// nothing does.
std::string unmeasured_note(const Candidate& one, bool is_first);

}  // namespace weft::plan
