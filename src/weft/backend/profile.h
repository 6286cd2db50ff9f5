#pragma once

#include <string>
#include <vector>

#include "weft/graph/tensor.h"

namespace weft {

// One place in a program, and what all of its runs took.
struct TimedOperation {
  std::string layer;
  std::string name;
  Tensor result;  // On the CPU back end, if it computes one.
  bool is_loop = false;
  int64_t calls = 0;
  double seconds = 0;
  // Of one call; 0 if unknown.
  double flops = 0;
  double bytes = 0;
};

// In seconds from the profile's start.
struct TimedCall {
  int operation;
  double start;
  double end;
};

// What a process's first device did.
struct Profile {
  std::vector<TimedOperation> operations;
  std::vector<TimedCall> calls;  // From the CPU back end, and only the earliest.
  double bytes_per_second = 0;   // Of its memory, if the back end measures that.
  std::string xspace;            // The plugin's own trace.
};

}  // namespace weft
