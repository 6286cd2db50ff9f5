#pragma once

#include <functional>

#include "weft/plan/ranking.h"

namespace weft::plan {

// The layouts that were tried, ranked. Some may be rough. `batch_tokens` is 0 if the batch is free.
// Throws if none can be built.
std::vector<Candidate> search_layouts(const Setup& setup, double batch_tokens,
                                      double margin = kUsualMargin);

// Simulates rough candidates as they would run. One whose layers are better left in a loop gets the
// argument that keeps them there.
void refine_layouts(Setup setup, const std::vector<Candidate*>& rough, double margin);

// The smallest larger slice of the same chips on which a layout has memory to spare.
std::optional<std::string> smallest_slice(const Setup& setup, double batch_tokens, double margin);

// Picks the layouts that a plan shows, and spends the slow checks on those alone.

// What the real compiler made of a layout, on one device.
struct CompiledLayout {
  int64_t peak_bytes;
  int64_t available_bytes;
  LayerSchedule layers = LayerSchedule::kLoop;
};

struct ShortlistOptions {
  int64_t count = 5;
  double margin = kUsualMargin;
  // Simulates rough candidates again, as their arguments would run.
  std::function<void(const std::vector<Candidate*>&)> refine;
  std::function<CompiledLayout(const Candidate&)> compile;  // Empty if nothing is to be verified.
};

struct Shortlist {
  // Best first. If none fits, the first is the smallest.
  std::vector<Candidate> layouts;
  // One inside the margin that would win without it, and that a compiler has yet to see.
  std::optional<Candidate> faster_inside_margin;
};

// Throws if the compiler fits none of the best layouts.
Shortlist shortlist_of(std::vector<Candidate> tried, const ShortlistOptions& options);

}  // namespace weft::plan
