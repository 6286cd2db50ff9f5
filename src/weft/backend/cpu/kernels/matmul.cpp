#include "weft/backend/cpu/kernels/matmul.h"

#include <dnnl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "weft/backend/cpu/device.h"
#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/kernels/bfloat16_matmul.h"
#include "weft/backend/cpu/pages.h"
#include "weft/backend/cpu/parallel.h"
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
  return {matrix.data, matrix.transposed ? rows : columns, matrix.transposed};
}

// So few rows would not repay packing the right matrix.
bool suits_onednn(const Matmul& product) {
  constexpr int64_t kFewRows = 12;
  return !product.has_fixed_order && !product.is_in_bfloat16 && work_of(product.shape) > 0 &&
         product.shape.rows < kFewRows;
}

void multiply_by_onednn(const Matmul& product, Write write) {
  const auto& [shape, a, b, out, has_fixed_order, is_in_bfloat16] = product;
  const dnnl_status_t status = dnnl_sgemm(
      a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', shape.rows, shape.columns, shape.depth, 1,
      a.data, a.transposed ? shape.rows : shape.depth, b.data,
      b.transposed ? shape.depth : shape.columns, write == Write::kAdd ? 1 : 0, out, shape.columns);
  if (status != dnnl_success) {
    fail("oneDNN failed with status {} on a {} x {} x {} product", static_cast<int>(status),
         shape.rows, shape.depth, shape.columns);
  }
}

// From the start of a huge page, so that a packed block does not collide with itself in the cache.
float* thread_packing() {
  constexpr int64_t kHugePage = 2 << 20;
  thread_local const Pages kMemory(round_up(kPackingFloats * kElementBytes, kHugePage) + kHugePage);
  const auto address = static_cast<int64_t>(reinterpret_cast<uintptr_t>(kMemory.data()));
  return reinterpret_cast<float*>(kMemory.data() + (round_up(address, kHugePage) - address));
}

int64_t block_columns() {
  static const bool kHasLargeCache = sysconf(_SC_LEVEL2_CACHE_SIZE) > 1 << 20;
  return kHasLargeCache ? kMostPackedColumns : kPackedColumns;
}

// What a tile costs beside its multiply-adds, for each unit of depth, in floats streamed. A float
// takes about four times as long to pack for the right matrix, and eight times for the left.
int64_t tile_overhead(const Matmul& product, int64_t rows, int64_t columns) {
  if (product.is_in_bfloat16) return rows + columns;
  constexpr int64_t kWidestPanel = 64;
  return 4 * round_up(columns, kWidestPanel) +
         rows * (ceil_div(columns, block_columns()) + (product.a.transposed ? 8 : 0));
}

// Cuts a matmul's result into so many tiles in the cheapest way, and computes one of them.
void multiply_grid_tile(const Matmul& product, int64_t tiles, int64_t tile, Write write,
                        WorkStealing& stealing) {
  constexpr int64_t kRowUnit = 6;
  constexpr int64_t kColumnUnit = 32;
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
  const int64_t rows = round_up(ceil_div(shape.rows, best), kRowUnit);
  const int64_t columns = round_up(ceil_div(shape.columns, across), kColumnUnit);
  const int64_t row = tile / across * rows;
  const int64_t column = tile % across * columns;
  if (row >= shape.rows || column >= shape.columns) return;
  const auto multiply_tile = product.is_in_bfloat16 ? multiply_in_bfloat16 : simd().multiply_packed;
  multiply_tile({std::min(rows, shape.rows - row), std::min(columns, shape.columns - column),
                 shape.depth, view_of(product.a, shape.rows, shape.depth).from(row, 0),
                 view_of(product.b, shape.depth, shape.columns).from(0, column),
                 product.out + row * shape.columns + column, shape.columns, write == Write::kAdd,
                 block_columns(), &stealing},
                thread_packing());
}

}  // namespace

void matmul(const MatmulShape& shape, Matrix a, Matrix b, float* out, Write write,
            bool is_in_bfloat16) {
  matmul_each(
      1, [&](int64_t /*index*/) { return Matmul{shape, a, b, out, false, is_in_bfloat16}; }, write);
}

// Each thread takes the next tile that is free, and at the end takes over rows of the others'. The
// last matmuls are cut finer. oneDNN shares out a large matmul by itself.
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
      const int64_t tiles = work == 0 || suits_onednn(own) ? 1 : wanted;
      for (; tile < first + tiles; tile = free_tile++) {
        if (work == 0) {
          if (write == Write::kReplace)
            std::fill_n(own.out, own.shape.rows * own.shape.columns, 0.0F);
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
    stealing.take_part(take_tiles, [](const PackedMatmul& rest) {
      simd().multiply_packed(rest, thread_packing());
    });
  });
}

CompiledKernel make_kernel(const op::Dot& op, const Node& node) {
  const Shape& lhs = node.inputs[0].shape();
  const Shape& rhs = node.inputs[1].shape();
  const DotAxes axes(lhs, rhs, op.axes);
  const MatmulShape shape = {axes.left.elements(), axes.right.elements(),
                             axes.contracted.elements()};
  if (is_integer(op.left) && has_int8_matmuls()) return int8_matmul_kernel(op, node);
  return {
      [shape, has_fixed_order = op.has_fixed_order, may_round = !op.is_exact && !op.has_fixed_order,
       batches = axes.batch.elements(),
       lhs_transposed = lhs != axes.batch + axes.left + axes.contracted,
       rhs_transposed = rhs != axes.batch + axes.contracted + axes.right](const Arguments& args) {
        matmul_each(batches, [&](int64_t batch) -> Matmul {
          return {shape,
                  {args.in(0) + batch * shape.rows * shape.depth, lhs_transposed},
                  {args.in(1) + batch * shape.depth * shape.columns, rhs_transposed},
                  args.out(0) + batch * shape.rows * shape.columns,
                  has_fixed_order,
                  may_round && args.device.multiplies_in_bfloat16};
        });
      }};
}

}  // namespace weft::cpu
