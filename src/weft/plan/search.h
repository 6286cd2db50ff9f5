#pragma once

#include "weft/plan/simulation.h"

namespace weft::plan {

struct Candidate {
  Strings arguments;  // To add to the user's own.
  Run run;            // Without its workload.
  Estimate estimate;
};

// The layouts that were tried: those that fit from the fastest down, then the rest from the
// smallest up. `batch_tokens` is 0 if the batch is free. Throws if none can be built.
std::vector<Candidate> search_layouts(const Setup& setup, double batch_tokens);

// The smallest larger slice of the same chips on which a layout fits.
std::optional<std::string> smallest_slice(const Setup& setup, double batch_tokens);

// In a few words.
std::string why_slower(const Candidate& other, const Candidate& best);

}  // namespace weft::plan
