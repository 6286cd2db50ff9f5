// The operations that pick, move and add up rows, and random keys.
#include <algorithm>
#include <array>
#include <cstring>

#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/typed.h"
#include "weft/base/random.h"

namespace weft::cpu {
namespace {

// A table's rows, and how many of them the indices pick.
struct Rows {
  explicit Rows(const Node& node)
      : count(node.inputs[0].shape()[0].size),
        width(node.inputs[0].shape().elements() / count),
        bytes(width * size_of(node.inputs[0].dtype())),
        picks(node.inputs[1].shape().elements()) {}

  bool has(int64_t row) const { return row >= 0 && row < count; }

  int64_t count;
  int64_t width;
  int64_t bytes;  // Of a row.
  int64_t picks;
};

// A window along one axis, as equal runs of bytes. For a start, the result visits each run's
// offsets in the whole and in the window, and its length.
auto window_runs(const TensorType& type, Dim window) {
  const Shape& whole = type.shape;
  const int64_t step = whole.stride(window.axis) * size_of(type.dtype);
  const int64_t axis_size = whole.size(window.axis);
  const int64_t runs = type.bytes() / (step * axis_size);
  return
      [=, size = window.size](int64_t start, FunctionRef<void(int64_t, int64_t, int64_t)> visit) {
        start = std::clamp<int64_t>(start, 0, axis_size - size);
        for (int64_t run = 0; run < runs; ++run)
          visit((run * axis_size + start) * step, run * size * step, size * step);
      };
}

template <typename T>
CompiledKernel constant_kernel(const op::Constant& op) {
  using Exact = std::conditional_t<std::is_same_v<T, int32_t>, int32_t, float>;
  std::vector<T> elements;
  for (const double value : op.values) elements.emplace_back(static_cast<Exact>(value));
  return {[elements](const Arguments& args) { std::ranges::copy(elements, args.out<T>(0)); }};
}

// Sums in float32 the rows that `term` gives for 0 to `count`, but for null ones, and rounds once.
template <typename T, typename Term>
void add_up_rows(int64_t count, const Term& term, T* out, int64_t width) {
  constexpr int64_t kColumns = 1024;
  const TypedKernels<T>& kernels = typed_simd<T>();
  alignas(64) std::array<float, kColumns> sums;
  for (int64_t first = 0; first < width; first += kColumns) {
    const int64_t columns = std::min(kColumns, width - first);
    bool is_empty = true;
    for (int64_t i = 0; i < count; ++i) {
      const T* row = term(i);
      if (row == nullptr) continue;
      is_empty ? kernels.widen(row + first, 1, sums.data(), columns)
               : kernels.add_to(row + first, sums.data(), columns);
      is_empty = false;
    }
    if (is_empty) std::fill_n(sums.begin(), columns, 0.0F);
    kernels.narrow(sums.data(), out + first, columns);
  }
}

// A frequent row would lose its later updates if each sum were rounded, so the picks are sorted by
// row, and each row is summed at once.
CompiledKernel bfloat16_scatter_add(const Rows& rows) {
  using Pick = std::pair<int32_t, int32_t>;  // A row, and its place among the indices.
  const auto run = [rows](const Arguments& args) {
    parallel_copy(args.results[0], args.operands[0], rows.count * rows.bytes);
    Pick* const picks = args.scratch<Pick>();
    for (int32_t i = 0; i < rows.picks; ++i) picks[i] = {args.in<int32_t>(1)[i], i};
    std::sort(picks, picks + rows.picks);
    parallel_rows(rows.picks, rows.width, [&](int64_t first) {
      const int32_t row = picks[first].first;
      if (!rows.has(row) || (first > 0 && picks[first - 1].first == row)) return;
      int64_t end = first;
      while (end < rows.picks && picks[end].first == row) ++end;
      BFloat16* const total = args.out<BFloat16>(0) + row * rows.width;
      const auto term = [&](int64_t i) {
        return i == 0 ? total : args.in<BFloat16>(2) + picks[first + i - 1].second * rows.width;
      };
      add_up_rows(1 + end - first, term, total, rows.width);
    });
  };
  return {run, {{0, 0}}, scratch_of("sorted indices", 2 * rows.picks * kElementBytes)};
}

}  // namespace

CompiledKernel make_kernel(const op::Constant& op, const Node& /*node*/) {
  if (op.type.dtype == DType::kInt32) return constant_kernel<int32_t>(op);
  return with_float_type(op.type.dtype,
                         [&]<typename T>(T /*element*/) { return constant_kernel<T>(op); });
}

CompiledKernel make_kernel(const op::Gather& /*op*/, const Node& node) {
  return {[rows = Rows(node)](const Arguments& args) {
    const int64_t bytes = rows.bytes;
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
  if (node.types[0].dtype == DType::kBFloat16) return bfloat16_scatter_add(Rows(node));
  constexpr int64_t kColumns = 128;
  const auto run = [rows = Rows(node)](const Arguments& args) {
    parallel_copy(args.out(0), args.in(0), rows.count * rows.bytes);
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
    const int64_t bytes = rows.bytes;
    parallel_copy(args.results[0], args.operands[0], rows.count * bytes);
    for (int64_t pick = 0; pick < rows.picks; ++pick) {
      const int64_t row = args.in<int32_t>(1)[pick];
      if (rows.has(row))
        parallel_copy(args.results[0] + row * bytes, args.operands[2] + pick * bytes, bytes);
    }
  };
  return {run, {{0, 0}}};
}

CompiledKernel make_kernel(const op::Regroup& /*op*/, const Node& node) {
  const int64_t copies = node.inputs[1].shape()[0].size;
  const int64_t results = node.inputs[1].shape()[1].size;
  return with_float_type(node.types[0].dtype, [&]<typename T>(T /*element*/) {
    return CompiledKernel{[copies, results, rows = Rows(node)](const Arguments& args) {
      parallel_rows(results, rows.width * copies, [&](int64_t result) {
        const auto term = [&](int64_t copy) {
          const int64_t row = args.in<int32_t>(1)[copy * results + result];
          return rows.has(row) ? args.in<T>(0) + row * rows.width : nullptr;
        };
        add_up_rows(copies, term, args.out<T>(0) + result * rows.width, rows.width);
      });
    }};
  });
}

CompiledKernel make_kernel(const op::Slice& op, const Node& node) {
  return {[visit_runs = window_runs(node.inputs[0].type(), op.window)](const Arguments& args) {
    visit_runs(*args.in<int32_t>(1), [&](int64_t whole, int64_t part, int64_t bytes) {
      parallel_copy(args.results[0] + part, args.operands[0] + whole, bytes);
    });
  }};
}

CompiledKernel make_kernel(const op::UpdateSlice& op, const Node& node) {
  const auto visit_runs = window_runs(node.inputs[0].type(), node.inputs[1].shape().dim(op.axis));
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
