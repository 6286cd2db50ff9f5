#pragma once

#include <map>
#include <string>

#include "weft/backend/backend.h"

namespace weft {

// The memory of some programs that share buffers and run one at a time.
class MemoryNeed {
 public:
  void add(const Program& program, const Executable& executable);

  int64_t buffer_bytes() const;
  int64_t total_bytes() const { return buffer_bytes() + workspace_.bytes; }

  // The need beside `available`, and the largest tensors, a line for each.
  std::string describe(int64_t available) const;
  // Throws an Error with the largest tensors and `advice`, if this is more than `available`.
  void require_fits(int64_t available, const std::string& advice) const;

 private:
  std::map<std::string, TensorType> buffers_;
  Workspace workspace_;
};

}  // namespace weft
