#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "weft/backend/backend.h"
#include "weft/graph/node.h"

namespace weft::cpu {

class Device;

// The addresses that one run of a kernel works on. A kernel's closure copies sizes, never tensors.
struct Arguments {
  std::span<std::byte* const> operands;
  std::span<std::byte* const> results;
  std::byte* scratch_bytes;
  Device& device;

  template <typename T = float>
  const T* in(size_t operand) const {
    return reinterpret_cast<const T*>(operands[operand]);
  }
  template <typename T = float>
  T* out(size_t result) const {
    return reinterpret_cast<T*>(results[result]);
  }
  template <typename T = float>
  T* scratch() const {
    return reinterpret_cast<T*>(scratch_bytes);
  }
};

// A kernel's leave to put a result where an operand lies. It must also work when they are apart.
struct InPlace {
  int result;
  int operand;
};

struct CompiledKernel {
  std::function<void(const Arguments&)> run;
  std::vector<InPlace> in_place;
  Workspace scratch;
  bool communicates = false;  // It does nothing else, so it may run beside other kernels.
};

inline constexpr int64_t kElementBytes = 4;

inline Workspace scratch_of(const char* description, int64_t bytes) {
  return {bytes, {{description, bytes}}};
}

// One for each operation that is neither an alias nor pointwise; the files are named by subject.
CompiledKernel make_kernel(const op::Constant& op, const Node& node);
CompiledKernel make_kernel(const op::Dot& op, const Node& node);
CompiledKernel make_kernel(const op::Reduce& op, const Node& node);
CompiledKernel make_kernel(const op::RunningSum& op, const Node& node);
CompiledKernel make_kernel(const op::TopK& op, const Node& node);
CompiledKernel make_kernel(const op::SortOrder& op, const Node& node);
CompiledKernel make_kernel(const op::Gather& op, const Node& node);
CompiledKernel make_kernel(const op::ScatterAdd& op, const Node& node);
CompiledKernel make_kernel(const op::Scatter& op, const Node& node);
CompiledKernel make_kernel(const op::Encode& op, const Node& node);
CompiledKernel make_kernel(const op::Decode& op, const Node& node);
CompiledKernel make_kernel(const op::Slice& op, const Node& node);
CompiledKernel make_kernel(const op::UpdateSlice& op, const Node& node);
CompiledKernel make_kernel(const op::FoldIn& op, const Node& node);
CompiledKernel make_kernel(const op::Scan& op, const Node& node);
CompiledKernel make_kernel(const op::DeviceIndex& op, const Node& node);
CompiledKernel make_kernel(const op::Split& op, const Node& node);
CompiledKernel make_kernel(const op::Collective& op, const Node& node);
CompiledKernel make_kernel(const op::RmsNorm& op, const Node& node);
CompiledKernel make_kernel(const op::RmsNormGrad& op, const Node& node);
CompiledKernel make_kernel(const op::Rotary& op, const Node& node);
CompiledKernel make_kernel(const op::GatedActivation& op, const Node& node);
CompiledKernel make_kernel(const op::GatedActivationGrad& op, const Node& node);
CompiledKernel make_kernel(const op::Attention& op, const Node& node);
CompiledKernel make_kernel(const op::AttentionGrad& op, const Node& node);
CompiledKernel make_kernel(const op::CrossEntropy& op, const Node& node);
CompiledKernel make_kernel(const op::Regroup& op, const Node& node);
CompiledKernel make_kernel(const op::GroupedDot& op, const Node& node);
CompiledKernel make_kernel(const op::GroupedOuter& op, const Node& node);
CompiledKernel make_kernel(const op::Unpack& op, const Node& node);
CompiledKernel make_kernel(const op::Screen& op, const Node& node);
CompiledKernel make_kernel(const op::ScreenedDot& op, const Node& node);
CompiledKernel make_kernel(const op::CacheWrite& op, const Node& node);
CompiledKernel make_kernel(const op::CacheRead& op, const Node& node);
CompiledKernel make_kernel(const op::SumOfSquares& op, const Node& node);
CompiledKernel make_kernel(const op::AdamUpdate& op, const Node& node);

// A Dot with no batch axes, whose operands are whole numbers that fit in a byte.
CompiledKernel int8_matmul_kernel(const op::Dot& op, const Node& node);

}  // namespace weft::cpu
