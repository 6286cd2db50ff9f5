#pragma once

#include "weft/graph/program.h"

namespace weft::testing {

// Each node that a program runs, and how many times it does.
void for_each_node(const Function& function,
                   const std::function<void(const Node&, int64_t times)>& visit, int64_t times = 1);

// The multiply-adds of a device's matmuls, attention and loss.
double multiply_adds(const Program& program);

}  // namespace weft::testing
