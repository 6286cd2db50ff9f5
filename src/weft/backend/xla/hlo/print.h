#pragma once

#include <string>

#include "weft/graph/program.h"

namespace weft::xla {

struct PrintOptions {
  int64_t replicas = 1;
  std::string precision = "DEFAULT";  // Of float32 matmuls: DEFAULT, HIGH or HIGHEST.
  bool has_host_memory = true;        // Without it, a transfer does nothing.
};

// The names of a program's inputs, in the order in which its module takes them.
Strings argument_names(const Program& program);

// A program with no composites as a StableHLO module. State is donated to its new value.
std::string print_module(const Program& program, const PrintOptions& options);

}  // namespace weft::xla
