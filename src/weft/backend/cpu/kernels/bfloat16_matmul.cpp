// Operands are rounded a block at a time, so that oneDNN finds them in the cache.
#include "weft/backend/cpu/kernels/bfloat16_matmul.h"

#include <algorithm>
#include <array>
#include <dnnl.hpp>

#include "weft/backend/cpu/simd/kernels.h"
#include "weft/base/arithmetic.h"

namespace weft::cpu {
namespace {

using dnnl::memory;

constexpr int64_t kRoundedDepth = 512;
constexpr int64_t kRoundedSide = 1536;
static_assert(kRoundedDepth * kRoundedSide <= kPackingFloats, "a float has room for two");

memory::desc block_layout(int64_t rows, int64_t columns, int64_t stride, bool is_transposed,
                          memory::data_type type = memory::data_type::bf16) {
  return {{rows, columns}, type, is_transposed ? memory::dims{1, stride} : memory::dims{stride, 1}};
}

// One thread's. A primitive takes any sizes, so that a new count of an expert's rows costs nothing.
class RoundedBlocks {
 public:
  memory round(const MatrixView& from, int64_t rows, int64_t columns, uint16_t* to) const {
    const int64_t length = from.transposed ? rows : columns;
    for (int64_t line = 0; line < (from.transposed ? columns : rows); ++line)
      simd().round_to_bfloat16(from.data + line * from.stride, to + line * length, length);
    return {block_layout(rows, columns, length, from.transposed), engine_, to};
  }

  // `block` has the sizes and the result, and its own operands go unread.
  void multiply(const PackedMatmul& block, const memory& a, const memory& b) {
    const memory out(
        block_layout(block.rows, block.columns, block.out_stride, false, memory::data_type::f32),
        engine_, block.out);
    primitive_for(block).execute(stream_,
                                 {{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, out}});
  }

 private:
  const dnnl::matmul& primitive_for(const PackedMatmul& block) {
    dnnl::matmul& found = primitives_[block.a.transposed + 2 * block.b.transposed + 4 * block.adds];
    if (found) return found;
    constexpr int64_t kAny = DNNL_RUNTIME_DIM_VAL;
    const memory::desc a = block_layout(kAny, kAny, kAny, block.a.transposed);
    const memory::desc b = block_layout(kAny, kAny, kAny, block.b.transposed);
    const memory::desc out = block_layout(kAny, kAny, kAny, false, memory::data_type::f32);
    dnnl::post_ops after;
    if (block.adds) after.append_sum();
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(after);
#if DNNL_VERSION_MAJOR >= 3
    return found = dnnl::matmul({engine_, a, b, out, attributes});
#else
    return found = dnnl::matmul({dnnl::matmul::desc(a, b, out), attributes, engine_});
#endif
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::array<dnnl::matmul, 8> primitives_;
};

}  // namespace

bool has_bfloat16_matmuls() {
  constexpr unsigned kWanted = dnnl_cpu_isa_avx512_core_bf16;
  return (dnnl_get_effective_cpu_isa() & kWanted) == kWanted;
}

void multiply_in_bfloat16(const PackedMatmul& product, float* packing) {
  thread_local RoundedBlocks blocks;
  auto* const of_a = reinterpret_cast<uint16_t*>(packing);
  uint16_t* const of_b = of_a + kRoundedDepth * kRoundedSide;
  const auto even_share = [](int64_t size) { return ceil_div(size, ceil_div(size, kRoundedSide)); };
  const int64_t most_rows = even_share(product.rows);
  const int64_t most_columns = even_share(product.columns);
  PackedMatmul block = product;
  for (int64_t k = 0; k < product.depth; k += kRoundedDepth) {
    block.depth = std::min(kRoundedDepth, product.depth - k);
    block.adds = product.adds || k > 0;
    for (int64_t row = 0; row < product.rows; row += most_rows) {
      block.rows = std::min(most_rows, product.rows - row);
      const memory a = blocks.round(product.a.from(row, k), block.rows, block.depth, of_a);
      for (int64_t column = 0; column < product.columns; column += most_columns) {
        block.columns = std::min(most_columns, product.columns - column);
        block.out = product.out + row * product.out_stride + column;
        blocks.multiply(block, a,
                        blocks.round(product.b.from(k, column), block.depth, block.columns, of_b));
      }
    }
  }
}

}  // namespace weft::cpu
