#include <algorithm>
#include <cmath>

#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/parallel.h"

namespace weft::cpu {
namespace {

// A NaN counts as the largest, so that it is chosen and shows in the results.
bool exceeds(float a, float b) { return a > b || (std::isnan(a) && !std::isnan(b)); }

// An insertion sort of the few that lead so far.
void find_largest(const float* values, int64_t count, int32_t* leaders, int64_t picks) {
  for (int32_t index = 0; index < count; ++index) {
    int64_t place = std::min<int64_t>(index, picks);
    for (; place > 0 && exceeds(values[index], values[leaders[place - 1]]); --place) {
      if (place < picks) leaders[place] = leaders[place - 1];
    }
    if (place < picks) leaders[place] = index;
  }
}

}  // namespace

CompiledKernel make_kernel(const op::TopK& op, const Node& node) {
  const int64_t width = node.inputs[0].shape().back().size;
  const int64_t rows = node.inputs[0].shape().elements() / width;
  return {[=, picks = op.picks.size](const Arguments& args) {
    parallel_rows(rows, width, [&](int64_t row) {
      find_largest(args.in(0) + row * width, width, args.out<int32_t>(0) + row * picks, picks);
    });
  }};
}

// A key and its index make one integer, so a plain sort is stable and allocates nothing.
CompiledKernel make_kernel(const op::SortOrder& /*op*/, const Node& node) {
  constexpr int64_t kIndices = int64_t{1} << 32;
  const int64_t count = node.types[0].shape.elements();
  const auto run = [count](const Arguments& args) {
    auto* pairs = args.scratch<int64_t>();
    for (int64_t i = 0; i < count; ++i) pairs[i] = args.in<int32_t>(0)[i] * kIndices + i;
    std::sort(pairs, pairs + count);
    for (int64_t i = 0; i < count; ++i)
      args.out<int32_t>(0)[i] = static_cast<int32_t>(pairs[i] & (kIndices - 1));
  };
  return {run, {}, scratch_of("a sort's keys", 2 * count * kElementBytes)};
}

}  // namespace weft::cpu
