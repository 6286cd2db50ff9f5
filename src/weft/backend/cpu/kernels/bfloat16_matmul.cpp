// Chooses how bfloat16 is multiplied. Where the kernel of pairs does not suit, operands are
// converted a block at a time, so that oneDNN or the float32 kernel finds them in the cache.
#include "weft/backend/cpu/kernels/bfloat16_matmul.h"

#include <algorithm>
#include <array>
#include <dnnl.hpp>
#include <map>
#include <string_view>

#include "weft/backend/cpu/pages.h"
#include "weft/backend/cpu/simd/bfloat16_kernels.h"
#include "weft/backend/cpu/simd/kernels.h"
#include "weft/backend/cpu/simd/typed.h"
#include "weft/base/arithmetic.h"

namespace weft::cpu {
namespace {

using dnnl::memory;

constexpr int64_t kConvertedDepth = 512;
constexpr int64_t kConvertedSide = 1536;
constexpr int64_t kConvertedFloats = kConvertedDepth * kConvertedSide;

#ifdef __x86_64__
constexpr bool kIsOnX86 = true;
#else
constexpr bool kIsOnX86 = false;
#endif

// The values as bfloat16 has them, stored as `dtype`. If they must be copied, then to `room`.
MatrixView converted(const MatrixView& from, int64_t rows, int64_t columns, DType dtype,
                     float* room) {
  if (from.dtype == DType::kBFloat16 && dtype == DType::kBFloat16) return from;
  const TypedKernels<BFloat16>& kernels = typed_simd<BFloat16>();
  const int64_t length = from.transposed ? rows : columns;
  for (int64_t line = 0; line < (from.transposed ? columns : rows); ++line) {
    const int64_t at = line * from.stride;
    if (from.dtype == DType::kBFloat16) {
      kernels.widen(from.as<BFloat16>() + at, 1, room + line * length, length);
    } else if (dtype == DType::kBFloat16) {
      kernels.narrow(from.as<float>() + at, reinterpret_cast<BFloat16*>(room) + line * length,
                     length);
    } else {
      kernels.round(from.as<float>() + at, room + line * length, length);
    }
  }
  return {room, length, from.transposed, dtype};
}

// Gives `multiply` blocks whose operands are `dtype`, and whose results are float32.
void multiply_converted(const PackedMatmul& product, DType dtype, float* room,
                        FunctionRef<void(const PackedMatmul&)> multiply) {
  const TypedKernels<BFloat16>& kernels = typed_simd<BFloat16>();
  const int64_t rounded_rows = product.rounded == nullptr ? 0 : product.rows;
  for (int64_t row = 0; product.adds && row < rounded_rows; ++row) {
    kernels.widen(product.rounded + row * product.rounded_stride, 1,
                  product.out + row * product.out_stride, product.columns);
  }
  const auto even_share = [](int64_t size) {
    return ceil_div(size, ceil_div(size, kConvertedSide));
  };
  const int64_t most_rows = even_share(product.rows);
  const int64_t most_columns = even_share(product.columns);
  PackedMatmul block = {.out_stride = product.out_stride, .block_columns = product.block_columns};
  for (int64_t k = 0; k < product.depth; k += kConvertedDepth) {
    block.depth = std::min(kConvertedDepth, product.depth - k);
    block.adds = product.adds || k > 0;
    for (int64_t row = 0; row < product.rows; row += most_rows) {
      block.rows = std::min(most_rows, product.rows - row);
      block.a = converted(product.a.from(row, k), block.rows, block.depth, dtype, room);
      for (int64_t column = 0; column < product.columns; column += most_columns) {
        block.columns = std::min(most_columns, product.columns - column);
        block.b = converted(product.b.from(k, column), block.depth, block.columns, dtype,
                            room + kConvertedFloats);
        block.out = product.out + row * product.out_stride + column;
        multiply(block);
      }
    }
  }
  for (int64_t row = 0; row < rounded_rows; ++row) {
    kernels.narrow(product.out + row * product.out_stride,
                   product.rounded + row * product.rounded_stride, product.columns);
  }
}

// For two blocks of operands.
class ConversionRoom {
 public:
  float* data() const { return reinterpret_cast<float*>(pages_.data()); }

 private:
  Pages pages_{2 * kConvertedFloats * size_of(DType::kFloat32)};
};

// One thread's primitives.
class OneDnnMatmuls {
 public:
  bool is_fast_for(const PackedMatmul& block) { return static_cast<bool>(primitive_for(block)); }

  void multiply(const PackedMatmul& block) {
    const auto [a, b, out] = layouts_of(block);
    primitive_for(block).execute(stream_,
                                 {{DNNL_ARG_SRC, {a, engine_, const_cast<void*>(block.a.data)}},
                                  {DNNL_ARG_WEIGHTS, {b, engine_, const_cast<void*>(block.b.data)}},
                                  {DNNL_ARG_DST, {out, engine_, block.out}}});
    stream_.wait();
  }

 private:
  static std::array<memory::desc, 3> layouts_of(const PackedMatmul& block) {
    const auto layout = [](int64_t rows, int64_t columns, const MatrixView& view) {
      return memory::desc(
          {rows, columns},
          view.dtype == DType::kBFloat16 ? memory::data_type::bf16 : memory::data_type::f32,
          view.transposed ? memory::dims{1, view.stride} : memory::dims{view.stride, 1});
    };
    return {layout(block.rows, block.depth, block.a), layout(block.depth, block.columns, block.b),
            layout(block.rows, block.columns, {block.out, block.out_stride, false})};
  }

  // On x86 a primitive takes any sizes, so that a new count of an expert's rows costs nothing.
  const dnnl::matmul& primitive_for(PackedMatmul block) {
    constexpr size_t kMostKept = 256;
    if (kIsOnX86) {
      block.rows = block.columns = block.depth = DNNL_RUNTIME_DIM_VAL;
      block.a.stride = block.b.stride = block.out_stride = DNNL_RUNTIME_DIM_VAL;
    }
    if (primitives_.size() > kMostKept) primitives_.clear();
    const auto [found, is_new] = primitives_.try_emplace(
        {block.rows, block.columns, block.depth, block.a.stride, block.b.stride, block.out_stride,
         block.a.transposed, block.b.transposed, block.adds});
    if (is_new) found->second = fast_primitive(block);
    return found->second;
  }

  // Empty if there is none. Only on x86 is oneDNN's GEMM of bfloat16 more than plain loops.
  dnnl::matmul fast_primitive(const PackedMatmul& block) const {
    const auto [a, b, out] = layouts_of(block);
    dnnl::post_ops after;
    if (block.adds) after.append_sum();
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(after);
#if DNNL_VERSION_MAJOR >= 3
    const dnnl::matmul::primitive_desc chosen(engine_, a, b, out, attributes, true);
#else
    const dnnl::matmul::primitive_desc chosen({a, b, out}, attributes, engine_, true);
#endif
    if (!chosen) return {};
    const std::string_view name = chosen.impl_info_str();
    const auto has = [&](std::string_view word) { return name.find(word) != name.npos; };
    return (kIsOnX86 ? !has("ref") : has("acl") || has("brg") || has("jit_bf16"))
               ? dnnl::matmul(chosen)
               : dnnl::matmul();
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<std::array<int64_t, 9>, dnnl::matmul> primitives_;
};

// Whether it has instructions for matrices, which beat those for pairs: AMX, or Arm's.
bool prefers_onednn() {
  static const bool kPrefers = [] {
    constexpr unsigned kAmx = dnnl_cpu_isa_avx512_core_amx;
    if (kIsOnX86 && (dnnl_get_effective_cpu_isa() & kAmx) != kAmx) return false;
    constexpr int64_t kSide = kConvertedDepth;
    const MatrixView operand = {nullptr, 2 * kSide, false, DType::kBFloat16};
    return OneDnnMatmuls().is_fast_for(
        {kSide, kSide, kSide, operand, operand, nullptr, 2 * kSide, true});
  }();
  return kPrefers;
}

}  // namespace

bool has_bfloat16_matmuls() { return prefers_onednn() || bfloat16_kernels().paired != nullptr; }

BFloat16Matmul bfloat16_matmul(bool has_fixed_order) {
  if (!has_fixed_order && prefers_onednn()) return {multiply_bfloat16_by_onednn};
  const PairedKernels* paired = bfloat16_kernels().paired;
  if (paired == nullptr) return {multiply_widened};
  return {paired->multiply, kWholePairedDepth};
}

void multiply_widened(const PackedMatmul& product, float* packing) {
  thread_local const ConversionRoom kRoom;
  multiply_converted(product, DType::kFloat32, kRoom.data(),
                     [&](const PackedMatmul& block) { simd().multiply_packed(block, packing); });
}

void multiply_bfloat16_by_onednn(const PackedMatmul& product, float* packing) {
  thread_local const ConversionRoom kRoom;
  thread_local OneDnnMatmuls onednn;
  multiply_converted(product, DType::kBFloat16, kRoom.data(), [&](const PackedMatmul& block) {
    onednn.is_fast_for(block) ? onednn.multiply(block) : multiply_widened(block, packing);
  });
}

}  // namespace weft::cpu
