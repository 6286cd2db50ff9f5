#pragma once

#include <cstdint>
#include <string>

// What a run says if its data ends before its steps do.
namespace weft {

struct EndOfDataOptions {
  int64_t steps = 0;
  int64_t epochs = 1;
  int64_t warmup_steps = 0;
  bool steps_follow_data = false;
  // MLPerf's rules end a run long before its schedule, and inside the warm-up too.
  bool may_end_in_warmup = false;
  // For errors.
  std::string cited_data;
  std::string cited_schedule;
  std::string cited_example_length;  // Empty if the data is documents.
};

// Throws if data that lasts so many steps ends inside the warm-up.
void require_warmup_ends(const EndOfDataOptions& options, int64_t steps);

// The data had no batch for `step`. Says so, or throws if that spoils the run.
void report_end_of_data(const EndOfDataOptions& options, int64_t first_step, int64_t step);

}  // namespace weft
