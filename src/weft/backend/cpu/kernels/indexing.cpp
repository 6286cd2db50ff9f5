// The primitives that move elements without computing on them, and random keys.
#include <algorithm>
#include <bit>
#include <cstring>

#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/base/random.h"

namespace weft::cpu {
namespace {

// A table's rows, and how many of them the indices pick.
struct Rows {
  explicit Rows(const Node& node)
      : count(node.inputs[0].shape()[0].size),
        width(node.inputs[0].shape().elements() / count),
        picks(node.inputs[1].shape().elements()) {}

  bool has(int64_t row) const { return row >= 0 && row < count; }

  int64_t count;
  int64_t width;
  int64_t picks;
};

// A window along one axis, as equal runs of bytes. For a start, the result visits each run's
// offsets in the whole and in the window, and its length.
auto window_runs(const Shape& whole, Dim window) {
  const int64_t step = whole.stride(window.axis) * kElementBytes;
  const int64_t axis_size = whole.size(window.axis);
  const int64_t runs = whole.elements() * kElementBytes / (step * axis_size);
  return
      [=, size = window.size](int64_t start, FunctionRef<void(int64_t, int64_t, int64_t)> visit) {
        start = std::clamp<int64_t>(start, 0, axis_size - size);
        for (int64_t run = 0; run < runs; ++run)
          visit((run * axis_size + start) * step, run * size * step, size * step);
      };
}

}  // namespace

CompiledKernel make_kernel(const op::Constant& op, const Node& /*node*/) {
  std::vector<int32_t> words;
  for (const double value : op.values) {
    words.push_back(op.type.dtype == DType::kInt32
                        ? static_cast<int32_t>(value)
                        : std::bit_cast<int32_t>(static_cast<float>(value)));
  }
  return {[words](const Arguments& args) {
    std::memcpy(args.results[0], words.data(), words.size() * kElementBytes);
  }};
}

CompiledKernel make_kernel(const op::Gather& /*op*/, const Node& node) {
  return {[rows = Rows(node)](const Arguments& args) {
    const int64_t bytes = rows.width * kElementBytes;
    parallel_rows(rows.picks, rows.width, [&](int64_t pick) {
      const int64_t row = args.in<int32_t>(1)[pick];
      std::byte* to = args.results[0] + pick * bytes;
      rows.has(row) ? std::memcpy(to, args.operands[0] + row * bytes, bytes)
                    : std::memset(to, 0, bytes);
    });
  }};
}

// Threads share out the columns, so each element takes its updates in order.
CompiledKernel make_kernel(const op::ScatterAdd& /*op*/, const Node& node) {
  constexpr int64_t kColumns = 128;
  const auto run = [rows = Rows(node)](const Arguments& args) {
    parallel_copy(args.out(0), args.in(0), rows.count * rows.width * kElementBytes);
    parallel_ranges(rows.width, kColumns, [&](int64_t begin, int64_t end) {
      for (int64_t pick = 0; pick < rows.picks; ++pick) {
        const int64_t row = args.in<int32_t>(1)[pick];
        if (!rows.has(row)) continue;
        float* to = args.out(0) + row * rows.width;
        const float* from = args.in(2) + pick * rows.width;
        for (int64_t column = begin; column < end; ++column) to[column] += from[column];
      }
    });
  };
  return {run, {{0, 0}}};
}

CompiledKernel make_kernel(const op::Scatter& /*op*/, const Node& node) {
  const auto run = [rows = Rows(node)](const Arguments& args) {
    const int64_t bytes = rows.width * kElementBytes;
    parallel_copy(args.results[0], args.operands[0], rows.count * bytes);
    for (int64_t pick = 0; pick < rows.picks; ++pick) {
      const int64_t row = args.in<int32_t>(1)[pick];
      if (rows.has(row))
        parallel_copy(args.results[0] + row * bytes, args.operands[2] + pick * bytes, bytes);
    }
  };
  return {run, {{0, 0}}};
}

CompiledKernel make_kernel(const op::Slice& op, const Node& node) {
  return {[visit_runs = window_runs(node.inputs[0].shape(), op.window)](const Arguments& args) {
    visit_runs(*args.in<int32_t>(1), [&](int64_t whole, int64_t part, int64_t bytes) {
      parallel_copy(args.results[0] + part, args.operands[0] + whole, bytes);
    });
  }};
}

CompiledKernel make_kernel(const op::UpdateSlice& op, const Node& node) {
  const auto visit_runs = window_runs(node.inputs[0].shape(), node.inputs[1].shape().dim(op.axis));
  const auto run = [visit_runs, all_bytes = node.types[0].bytes()](const Arguments& args) {
    parallel_copy(args.results[0], args.operands[0], all_bytes);
    visit_runs(*args.in<int32_t>(2), [&](int64_t whole, int64_t part, int64_t bytes) {
      parallel_copy(args.results[0] + whole, args.operands[1] + part, bytes);
    });
  };
  return {run, {{0, 0}}};
}

CompiledKernel make_kernel(const op::FoldIn& /*op*/, const Node& /*node*/) {
  return {[](const Arguments& args) {
    const auto* key = args.in<uint32_t>(0);
    const RandomKey folded = fold_in({key[0], key[1]}, *args.in<uint32_t>(1));
    std::copy(folded.begin(), folded.end(), args.out<uint32_t>(0));
  }};
}

}  // namespace weft::cpu
