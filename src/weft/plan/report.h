#pragma once

#include "weft/io/json_fwd.h"
#include "weft/plan/simulation.h"

namespace weft::plan {

// Such as "12.3 s" or "45.6 ms".
std::string format_seconds(double seconds);
// Such as "4.19 M".
std::string format_count(double count);

// What limits the step, in a sentence.
std::string bottleneck(const Run& run, const Estimate& estimate);

std::string report_text(const Run& run, const Hardware& hardware, const Estimate& estimate);
Json report_json(const Run& run, const Hardware& hardware, const Estimate& estimate);

// Adds a line to estimated_cost_ns.jsonl in the run's folder, and returns that file's path. Each of
// `more` is a further dimension, as NAME=VALUE.
std::string append_cost(const Run& run, const Hardware& hardware, const Estimate& estimate,
                        const Strings& more = {});

// One device's step in the Trace Event format, which Perfetto opens, with a track for each channel.
// Where all of the loops' iterations would be too many events, only their first ones are drawn.
std::string trace_of(const Run& run, const Hardware& hardware);

}  // namespace weft::plan
