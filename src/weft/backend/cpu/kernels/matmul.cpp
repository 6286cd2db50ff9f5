#include "weft/backend/cpu/kernels/matmul.h"

#include <dnnl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/kernels/bfloat16_matmul.h"
#include "weft/backend/cpu/pages.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/bfloat16_kernels.h"
#include "weft/backend/cpu/simd/kernels.h"
#include "weft/backend/cpu/simd/work_stealing.h"
#include "weft/backend/host.h"
#include "weft/base/error.h"
#include "weft/graph/type_rules.h"

namespace weft::cpu {
namespace {

constexpr int64_t kLeastTask = int64_t{1} << 18;  // Multiply-adds.

int64_t work_of(const MatmulShape& shape) { return shape.rows * shape.columns * shape.depth; }

MatrixView view_of(const Matrix& matrix, int64_t rows, int64_t columns) {
  return {matrix.data, matrix.transposed ? rows : columns, matrix.transposed, matrix.dtype};
}

// So few rows would not repay packing the right matrix.
bool suits_onednn(const Matmul& product) {
  constexpr int64_t kFewRows = 12;
  return !product.has_fixed_order && !product.is_in_bfloat16() && work_of(product.shape) > 0 &&
         product.shape.rows < kFewRows;
}

void multiply_columns_by_onednn(const Matmul& product, Write write, int64_t begin, int64_t end) {
  const auto& [shape, a, b, out, has_fixed_order] = product;
  const MatrixView right = view_of(b, shape.depth, shape.columns).from(0, begin);
  const dnnl_status_t status = dnnl_sgemm(
      a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', shape.rows, end - begin, shape.depth, 1,
      static_cast<const float*>(a.data), a.transposed ? shape.rows : shape.depth,
      static_cast<const float*>(right.data), right.stride, write == Write::kAdd ? 1 : 0,
      static_cast<float*>(out.data) + begin, shape.columns);
  if (status != dnnl_success) {
    fail("oneDNN failed with status {} on a {} x {} x {} product", static_cast<int>(status),
         shape.rows, shape.depth, shape.columns);
  }
}

void multiply_by_onednn(const Matmul& product, Write write) {
  constexpr int64_t kLineFloats = 16;
  const int64_t threads =
      std::clamp<int64_t>(2 * work_of(product.shape) / kLeastTask, 1, thread_count());
  parallel_ranges(
      product.shape.columns, round_up(ceil_div(product.shape.columns, threads), kLineFloats),
      [&](int64_t begin, int64_t end) { multiply_columns_by_onednn(product, write, begin, end); });
}

// From the start of a huge page, so that a packed block does not collide with itself in the cache.
float* thread_packing() {
  constexpr int64_t kHugePage = 2 << 20;
  thread_local const Pages kMemory(round_up(kPackingFloats * kElementBytes, kHugePage) + kHugePage);
  const auto address = static_cast<int64_t>(reinterpret_cast<uintptr_t>(kMemory.data()));
  return reinterpret_cast<float*>(kMemory.data() + (round_up(address, kHugePage) - address));
}

// A thread that takes over rows goes on with their partial sums where they lie. By then no tile is
// free, so their owner has no other use for that memory.
constexpr int64_t kPartialSums = 1 << 21;

float* thread_partial_sums() {
  thread_local const Pages kMemory(kPartialSums * size_of(DType::kFloat32));
  return reinterpret_cast<float*>(kMemory.data());
}

bool needs_partial_sums(const Matmul& product) {
  return product.out.dtype == DType::kBFloat16 &&
         product.shape.depth > bfloat16_matmul(product.has_fixed_order).whole_depth;
}

int64_t block_columns() {
  static const bool kHasLargeCache = sysconf(_SC_LEVEL2_CACHE_SIZE) > 1 << 20;
  return kHasLargeCache ? kMostPackedColumns : kPackedColumns;
}

// What a tile costs beside its multiply-adds, for each unit of depth, in floats streamed. A float
// takes about four times as long to pack for the right matrix, and eight times for the left.
int64_t tile_overhead(const Matmul& product, int64_t rows, int64_t columns) {
  constexpr int64_t kWidestPanel = 64;
  return 4 * round_up(columns, kWidestPanel) +
         rows * (ceil_div(columns, block_columns()) + (product.a.transposed ? 8 : 0));
}

struct TileGrid {
  int64_t across;
  int64_t rows;  // Of a tile.
  int64_t columns;
};

// Cuts a matmul's result into so many tiles in the cheapest way.
TileGrid grid_of(const Matmul& product, int64_t tiles) {
  constexpr int64_t kRowUnit = 6;
  const int64_t column_unit = product.is_in_bfloat16() ? 64 : 32;
  const MatmulShape& shape = product.shape;
  const auto overhead = [&](int64_t down) {
    return tile_overhead(product, ceil_div(shape.rows, down),
                         ceil_div(shape.columns, tiles / down));
  };
  int64_t best = 1;
  for (int64_t down = 2; down <= tiles; ++down) {
    if (tiles % down == 0 && overhead(down) <= overhead(best)) best = down;
  }
  const int64_t across = tiles / best;
  return {across, std::min(shape.rows, round_up(ceil_div(shape.rows, best), kRowUnit)),
          std::min(shape.columns, round_up(ceil_div(shape.columns, across), column_unit))};
}

// A multiple of `wanted`, enough that a thread has room for a tile's partial sums.
int64_t fitting_tiles(const Matmul& product, int64_t wanted) {
  if (!needs_partial_sums(product)) return wanted;
  const int64_t sums = product.shape.rows * product.shape.columns;
  for (int64_t tiles = round_up(ceil_div(sums, kPartialSums / 2), wanted);; tiles += wanted) {
    const TileGrid grid = grid_of(product, tiles);
    if (grid.rows * grid.columns <= kPartialSums) return tiles;
  }
}

void multiply_grid_tile(const Matmul& product, int64_t tiles, int64_t tile, Write write,
                        WorkStealing& stealing) {
  const MatmulShape& shape = product.shape;
  const TileGrid grid = grid_of(product, tiles);
  const int64_t row = tile / grid.across * grid.rows;
  const int64_t column = tile % grid.across * grid.columns;
  if (row >= shape.rows || column >= shape.columns) return;
  void* const out = product.out.after(row * shape.columns + column).data;
  PackedMatmul part = {std::min(grid.rows, shape.rows - row),
                       std::min(grid.columns, shape.columns - column),
                       shape.depth,
                       view_of(product.a, shape.rows, shape.depth).from(row, 0),
                       view_of(product.b, shape.depth, shape.columns).from(0, column),
                       static_cast<float*>(out),
                       shape.columns,
                       write == Write::kAdd,
                       block_columns(),
                       &stealing};
  if (!product.is_in_bfloat16()) return simd().multiply_packed(part, thread_packing());
  if (product.out.dtype == DType::kBFloat16) {
    part.rounded = static_cast<BFloat16*>(out);
    part.rounded_stride = shape.columns;
    part.out = needs_partial_sums(product) ? thread_partial_sums() : nullptr;
    part.out_stride = part.columns;
  }
  bfloat16_matmul(product.has_fixed_order).multiply(part, thread_packing());
}

// Of the ways to multiply bfloat16, only that of pairs hands work over.
void multiply_handed_over(const PackedMatmul& rest) {
  const bool is_wide = rest.a.dtype == DType::kFloat32 && rest.b.dtype == DType::kFloat32;
  (is_wide ? simd().multiply_packed : bfloat16_kernels().paired->multiply)(rest, thread_packing());
}

}  // namespace

void matmul(const MatmulShape& shape, Matrix a, Matrix b, MatmulResult out, Write write) {
  matmul_each(
      1,
      [&](int64_t /*index*/) {
        return Matmul{shape, a, b, out};
      },
      write);
}

// Each thread takes the next tile that is free, and at the end takes over rows of the others'. The
// last matmuls are cut finer. A large matmul of few rows is shared out by itself.
void matmul_each(int64_t count, FunctionRef<Matmul(int64_t)> product, Write write) {
  const auto is_shared_out = [](const Matmul& own) {
    return suits_onednn(own) && work_of(own.shape) >= kLeastTask;
  };
  int64_t total = 0;
  for (int64_t index = 0; index < count; ++index) {
    const Matmul own = product(index);
    is_shared_out(own) ? multiply_by_onednn(own, write) : void(total += 1 + work_of(own.shape));
  }
  const int64_t threads = std::clamp<int64_t>(total / kLeastTask, 1, thread_count());
  std::atomic<int64_t> free_tile = 0;
  WorkStealing stealing;
  const auto take_tiles = [&] {
    int64_t tile = free_tile++;
    int64_t left = total;
    for (int64_t index = 0, first = 0; index < count; ++index) {
      const Matmul own = product(index);
      if (is_shared_out(own)) continue;
      const int64_t work = work_of(own.shape);
      const int64_t wanted = count == 1 || threads == 1
                                 ? threads
                                 : ceil_div(work, std::max(kLeastTask, left / (2 * threads)));
      const int64_t tiles = work == 0 || suits_onednn(own) ? 1 : fitting_tiles(own, wanted);
      for (; tile < first + tiles; tile = free_tile++) {
        if (work == 0) {
          if (write == Write::kReplace)
            std::memset(own.out.data, 0,
                        own.shape.rows * own.shape.columns * size_of(own.out.dtype));
        } else if (suits_onednn(own)) {
          multiply_by_onednn(own, write);
        } else {
          multiply_grid_tile(own, tiles, tile - first, write, stealing);
        }
      }
      first += tiles;
      left -= 1 + work;
    }
  };
  parallel_tasks(threads, [&](int64_t /*task*/, int /*worker*/) {
    stealing.take_part(take_tiles, [](const PackedMatmul& rest) { multiply_handed_over(rest); });
  });
}

CompiledKernel make_kernel(const op::Dot& op, const Node& node) {
  const Shape& lhs = node.inputs[0].shape();
  const Shape& rhs = node.inputs[1].shape();
  const DotAxes axes(lhs, rhs, op.axes);
  const MatmulShape shape = {axes.left.elements(), axes.right.elements(),
                             axes.contracted.elements()};
  const DType left = node.inputs[0].dtype();
  const DType right = node.inputs[1].dtype();
  if (is_integer(op.left) && has_int8_matmuls() && left == DType::kFloat32 && right == left)
    return int8_matmul_kernel(op, node);
  return {[=, has_fixed_order = op.has_fixed_order, batches = axes.batch.elements(),
           result = node.types[0].dtype,
           lhs_transposed = lhs != axes.batch + axes.left + axes.contracted,
           rhs_transposed =
               rhs != axes.batch + axes.contracted + axes.right](const Arguments& args) {
    matmul_each(batches, [&](int64_t batch) -> Matmul {
      return {shape,
              Matrix{args.in(0), lhs_transposed, left}.after(batch * shape.rows * shape.depth),
              Matrix{args.in(1), rhs_transposed, right}.after(batch * shape.depth * shape.columns),
              MatmulResult{args.out(0), result}.after(batch * shape.rows * shape.columns),
              has_fixed_order};
    });
  }};
}

}  // namespace weft::cpu
