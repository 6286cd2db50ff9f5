#include "weft/backend/cpu/lower.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/kernels.h"
#include "weft/backend/cpu/simd/typed.h"

namespace weft::cpu {
namespace {

constexpr int64_t kBlock = 256;  // Elements; every instruction's block stays in the first cache.
constexpr int kMaxInstructions = 48;

struct Stride {
  int64_t size;
  int64_t step;
};

// Blocks hold 32-bit words, so bfloat16 is widened there.
struct Instruction {
  enum class Kind { kView, kLoad, kIota, kRandom, kMap, kCopy };
  Kind kind;
  int operand = 0;                // kView, kLoad and kRandom.
  std::vector<Stride> strides;    // kLoad and kRandom, innermost first.
  Fn fn = Fn::kAdd;               // kMap.
  DType dtype = DType::kFloat32;  // kLoad: as stored. kMap: of its first argument's block.
  bool rounds = false;            // kMap and kCopy: to bfloat16.
  std::array<int, 3> arguments = {};
  // kRandom: the whole's strides, for the operands after its key.
  std::vector<int64_t> start_steps;
  int64_t first_index = 0;
};

std::vector<Stride> strides_of(const Shape& source, const Shape& result) {
  std::vector<Stride> strides;
  for (int i = result.rank() - 1; i >= 0; --i) {
    const Dim& dim = result[i];
    if (dim.size == 1) continue;
    const int64_t step = source.has(dim.axis) ? source.stride(dim.axis) : 0;
    if (!strides.empty() && strides.back().step * strides.back().size == step) {
      strides.back().size *= dim.size;
    } else {
      strides.push_back({dim.size, step});
    }
  }
  return strides;
}

// Visits `count` elements from `index` on, in runs along the innermost stride.
template <typename Visit>
void for_each_run(const std::vector<Stride>& strides, int64_t index, int64_t count, int32_t* out,
                  const Visit& visit) {
  const Stride inner = strides[0];
  if (strides.size() == 1) return visit(index * inner.step, out, count);
  while (count > 0) {
    int64_t from = 0;
    int64_t rest = index;
    for (const Stride& stride : strides) {
      from += rest % stride.size * stride.step;
      rest /= stride.size;
    }
    const int64_t run = std::min(count, inner.size - index % inner.size);
    visit(from, out, run);
    out += run;
    index += run;
    count -= run;
  }
}

void load(const Instruction& step, const Arguments& args, int64_t index, int64_t count,
          int32_t* out) {
  for_each_run(step.strides, index, count, out, [&](int64_t from, int32_t* to, int64_t run) {
    const int64_t stride = step.strides[0].step;
    if (step.dtype == DType::kBFloat16) {
      typed_simd<BFloat16>().widen(args.in<BFloat16>(step.operand) + from, stride,
                                   reinterpret_cast<float*>(to), run);
    } else {
      simd().copy_strided(args.in<int32_t>(step.operand) + from, stride, to, run);
    }
  });
}

void draw(const Instruction& step, const Arguments& args, int64_t index, int64_t count,
          int32_t* out) {
  int64_t first = step.first_index;
  for (size_t i = 0; i < step.start_steps.size(); ++i)
    first += *args.in<int32_t>(step.operand + 1 + i) * step.start_steps[i];
  for_each_run(step.strides, index, count, out, [&](int64_t from, int32_t* to, int64_t run) {
    simd().random_uniform(args.in<uint32_t>(step.operand), first + from, to, run);
  });
}

void evaluate(const std::vector<Instruction>& code, bool stores_bfloat16, const Arguments& args,
              int64_t begin, int64_t end) {
  alignas(64) std::array<std::array<int32_t, kBlock>, kMaxInstructions> blocks;
  std::array<const int32_t*, kMaxInstructions> values = {};
  const SimdKernels& kernels = simd();
  const TypedKernels<BFloat16>& narrow = typed_simd<BFloat16>();
  for (int64_t first = begin; first < end; first += kBlock) {
    const int64_t count = std::min(kBlock, end - first);
    for (size_t i = 0; i < code.size(); ++i) {
      const Instruction& step = code[i];
      const bool is_last = i + 1 == code.size();
      const bool is_result = is_last && !stores_bfloat16;
      int32_t* out = is_result ? args.out<int32_t>(0) + first : blocks[i].data();
      values[i] = out;
      switch (step.kind) {
        case Instruction::Kind::kView:
          values[i] = args.in<int32_t>(step.operand) + first;
          if (is_result && values[i] != out) std::copy_n(values[i], count, out);
          break;
        case Instruction::Kind::kLoad:
          load(step, args, first, count, out);
          break;
        case Instruction::Kind::kIota:
          std::iota(out, out + count, static_cast<int32_t>(first));
          break;
        case Instruction::Kind::kRandom:
          draw(step, args, first, count, out);
          break;
        case Instruction::Kind::kMap:
          kernels.map(step.fn, step.dtype, values[step.arguments[0]], values[step.arguments[1]],
                      values[step.arguments[2]], out, count);
          break;
        case Instruction::Kind::kCopy:
          values[i] = values[step.arguments[0]];
          break;
      }
      const auto* floats = reinterpret_cast<const float*>(values[i]);
      if (is_last && stores_bfloat16) {
        narrow.narrow(floats, args.out<BFloat16>(0) + first, count);
      } else if (step.rounds) {
        narrow.round(floats, reinterpret_cast<float*>(out), count);
        values[i] = out;
      }
    }
  }
}

class Fuser {
 public:
  explicit Fuser(const TensorSet& used_once) : used_once_(used_once) {}

  Step fuse(const Tensor& result) {
    stores_bfloat16_ = result.dtype() == DType::kBFloat16;
    compute(result);
    step_.kernel.run = [code = std::move(code_), stores_bfloat16 = stores_bfloat16_,
                        elements = result.shape().elements()](const Arguments& args) {
      parallel_ranges(elements, kTaskElements, [&](int64_t begin, int64_t end) {
        evaluate(code, stores_bfloat16, args, begin, end);
      });
    };
    return std::move(step_);
  }

 private:
  // Each of these returns the instruction that gives the value.
  int compute(const Tensor& value) {
    const Node& node = value.node();
    if (node.is<op::Broadcast>()) return read(node.inputs[0], value.shape());
    if (node.is<op::Iota>()) return add({Instruction::Kind::kIota});
    if (const auto* random = node.as<op::RandomUniform>()) return draw_window(*random, node.inputs);
    if (is_widening(node)) return obtain(node.inputs[0]);
    Instruction map = {node.is<op::Convert>() ? Instruction::Kind::kCopy : Instruction::Kind::kMap};
    if (const auto* elementwise = node.as<op::Elementwise>()) map.fn = elementwise->fn;
    map.dtype = is_float(node.inputs[0].dtype()) ? DType::kFloat32 : DType::kInt32;
    map.rounds = value.dtype() == DType::kBFloat16;
    reserved_ += static_cast<int>(node.inputs.size());
    for (size_t i = 0; i < node.inputs.size(); ++i) map.arguments[i] = obtain(node.inputs[i]);
    return add(std::move(map));
  }

  int draw_window(const op::RandomUniform& op, const Tensors& operands) {
    Instruction random = {Instruction::Kind::kRandom, add_operand(operands[0]),
                          strides_of(op.whole, op.window)};
    if (random.strides.empty() || random.strides[0].step != 1)
      random.strides.insert(random.strides.begin(), {1, 1});
    for (int i = 0; i < op.whole.rank(); ++i) {
      add_operand(operands[1 + i]);
      random.start_steps.push_back(op.whole.stride(op.whole[i].axis));
    }
    random.first_index = op.first_index;
    return add(std::move(random));
  }

  int obtain(const Tensor& value) {
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    const Node& node = value.node();
    const bool has_room = reserved_ + 3 <= kMaxInstructions;
    const bool is_fused =
        node.is<op::Broadcast>() || (is_pointwise(node) && used_once_.contains(value) && has_room);
    const Tensor& stored = is_widening(node) ? node.inputs[0] : value;
    const int instruction = is_fused ? compute(value) : read(stored, value.shape());
    return known_[value] = instruction;
  }

  int read(const Tensor& source, const Shape& shape) {
    std::vector<Stride> strides = strides_of(source.shape(), shape);
    const int operand = add_operand(source);
    if (strides.empty()) strides.push_back({1, 1});
    const bool is_bfloat16 = source.dtype() == DType::kBFloat16;
    if (strides.size() == 1 && strides[0].step == 1) {
      if (is_bfloat16 == stores_bfloat16_) step_.kernel.in_place.push_back({0, operand});
      if (!is_bfloat16) return add({Instruction::Kind::kView, operand});
    }
    return add({.kind = Instruction::Kind::kLoad,
                .operand = operand,
                .strides = std::move(strides),
                .dtype = source.dtype()});
  }

  int add_operand(const Tensor& value) {
    step_.operands.push_back(value);
    return static_cast<int>(step_.operands.size()) - 1;
  }

  int add(Instruction instruction) {
    code_.push_back(std::move(instruction));
    return static_cast<int>(code_.size()) - 1;
  }

  const TensorSet& used_once_;
  std::vector<Instruction> code_;
  std::unordered_map<Tensor, int, TensorHash> known_;
  int reserved_ = 1;  // Instructions written or promised.
  bool stores_bfloat16_ = false;
  Step step_;
};

}  // namespace

bool is_pointwise(const Node& node) {
  return node.is<op::Elementwise, op::Convert, op::Broadcast, op::Iota, op::RandomUniform>();
}

Step fuse_pointwise(const Tensor& result, const TensorSet& used_once) {
  return Fuser(used_once).fuse(result);
}

}  // namespace weft::cpu
