#include "weft/backend/cpu/kernels/matmul.h"

#include <dnnl.h>

#include <algorithm>

#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/base/error.h"
#include "weft/graph/type_rules.h"

namespace weft::cpu {

void matmul(const ProductShape& shape, Matrix a, Matrix b, float* out, Write write) {
  const dnnl_status_t status = dnnl_sgemm(
      a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', shape.rows, shape.columns, shape.depth, 1,
      a.data, a.transposed ? shape.rows : shape.depth, b.data,
      b.transposed ? shape.depth : shape.columns, write == Write::kAdd ? 1 : 0, out, shape.columns);
  if (status != dnnl_success) {
    fail("oneDNN failed with status {} on a {} x {} x {} product", static_cast<int>(status),
         shape.rows, shape.depth, shape.columns);
  }
}

void matmul_each(int64_t count, FunctionRef<Product(int64_t)> product) {
  constexpr int64_t kLargeWork = int64_t{1} << 24;
  const auto run_if = [&](int64_t index, bool is_large) {
    const auto [shape, a, b, out] = product(index);
    const int64_t work = shape.rows * shape.columns * shape.depth;
    if ((work >= kLargeWork) != is_large) return;
    work > 0 ? matmul(shape, a, b, out) : void(std::fill_n(out, shape.rows * shape.columns, 0.0F));
  };
  parallel_tasks(count, [&](int64_t index, int /*worker*/) { run_if(index, false); });
  for (int64_t index = 0; index < count; ++index) run_if(index, true);
}

Kernel make_kernel(const op::Dot& op, const Node& node) {
  const Shape& lhs = node.inputs[0].shape();
  const Shape& rhs = node.inputs[1].shape();
  const DotAxes axes(lhs, rhs, op.axes);
  const ProductShape shape = {axes.left.elements(), axes.right.elements(),
                              axes.contracted.elements()};
  return {
      [shape, batches = axes.batch.elements(),
       lhs_transposed = lhs != axes.batch + axes.left + axes.contracted,
       rhs_transposed = rhs != axes.batch + axes.contracted + axes.right](const Arguments& args) {
        matmul_each(batches, [&](int64_t batch) -> Product {
          return {shape,
                  {args.in(0) + batch * shape.rows * shape.depth, lhs_transposed},
                  {args.in(1) + batch * shape.depth * shape.columns, rhs_transposed},
                  args.out(0) + batch * shape.rows * shape.columns};
        });
      }};
}

}  // namespace weft::cpu
