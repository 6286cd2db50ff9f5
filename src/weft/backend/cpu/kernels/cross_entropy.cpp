// The output projection and the loss, a tile of tokens at a time. Each tile's logits turn into
// their own gradient where they lie, so the logits of the whole batch never exist. Tokens of no
// weight, such as a prompt's, are passed over.
#include <algorithm>
#include <cmath>
#include <type_traits>

#include "weft/backend/cpu/device.h"
#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/kernels/matmul.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/bfloat16_kernels.h"
#include "weft/backend/cpu/simd/kernels.h"
#include "weft/backend/cpu/simd/typed.h"
#include "weft/backend/lowering.h"
#include "weft/base/arithmetic.h"

namespace weft::cpu {
namespace {

// What one device's part of the vocabulary adds to a token's loss.
struct RowPart {
  Exponentials exponentials;
  float target_logit;
};

struct Losses {
  double loss = 0;
  double z_loss = 0;
};

// What turns a token's exponentials into the gradients of its logits.
struct RowSlopes {
  float factor;
  float weight;  // The target's gradient is less by this.
};

// One token's logits, of which `target` is one, or null. The exponentials replace them.
struct Float32Logits {
  RowPart exponentiate() const {
    if (cap > 0) simd().soft_cap(cap, logits, logits + plane, count);
    const float target_logit = target == nullptr ? 0 : *target;
    return {simd().exponentiate(logits, count), target_logit};
  }

  void differentiate(const RowPart& /*part*/, const RowSlopes& slopes) const {
    simd().scale(logits, slopes.factor, count);
    if (target != nullptr) *target -= slopes.weight;
    if (cap > 0)
      simd().map(Fn::kMultiply, DType::kFloat32, logits, logits + plane, nullptr, logits, count);
  }

  float* logits;
  int64_t count;
  float* target;
  float cap;
  int64_t plane;  // The cap's slopes follow so far after.
};

// The exponentials are computed twice, so that a gradient is rounded only once.
struct BFloat16Logits {
  RowPart exponentiate() const {
    const float logit = target == nullptr ? 0 : static_cast<float>(*target);
    return {bfloat16_kernels().exponentials_of(logits, cap, count),
            cap > 0 ? cap * std::tanh(logit / cap) : logit};
  }

  void differentiate(const RowPart& part, const RowSlopes& slopes) const {
    const float peak = part.exponentials.peak;
    const float factor = slopes.factor;
    bfloat16_kernels().softmax_slopes(logits, cap, peak, factor, count);
    if (target == nullptr) return;
    const float unit = cap > 0 ? part.target_logit / cap : 0;
    *target =
        BFloat16((factor * std::exp(part.target_logit - peak) - slopes.weight) * (1 - unit * unit));
  }

  BFloat16* logits;
  int64_t count;
  BFloat16* target;
  float cap;
};

// T is the type of the inputs, the logits and the gradients.
template <typename T>
class TiledLoss {
 public:
  TiledLoss(const op::CrossEntropy& op, const Node& node)
      : op_(op),
        tokens_(node.inputs[2].shape().elements()),
        embed_(node.inputs[0].shape().back().size),
        vocab_(node.inputs[1].shape().elements() / embed_),
        tile_(loss_tile_rows(op, tokens_)),
        vocab_first_(node.inputs[1].shape().back() == node.inputs[0].shape().back()),
        projection_dtype_(node.inputs[1].dtype()) {}

  Workspace scratch() const {
    return scratch_of("a tile of logits",
                      sums_offset() + (has_wide_sums(ceil_div(tokens_, tile_))
                                           ? checked_product(vocab_, embed_ * kSumBytes)
                                           : 0));
  }

  void operator()(const Arguments& args) const {
    const float* weights = args.in(3);
    const int64_t scored = tokens_ - std::count(weights, weights + tokens_, 0.0F);
    if (op_.is_by_token) std::fill_n(args.out(0), tokens_, 0.0F);
    if (op_.with_gradients && scored < tokens_) std::fill_n(args.out<T>(2), tokens_ * embed_, T(0));
    if (op_.gradients() == 2 && scored == 0) std::fill_n(args.out<T>(3), vocab_ * embed_, T(0));

    Losses total;
    const bool is_summed_apart = has_wide_sums(ceil_div(scored, tile_));
    float* const sums = is_summed_apart ? in_scratch<float>(args, sums_offset()) : nullptr;
    int32_t token = 0;
    for (int64_t left = scored, tiles = ceil_div(scored, tile_); tiles > 0; --tiles) {
      const int64_t rows = ceil_div(left, tiles);
      for (int64_t row = 0; row < rows; ++token) {
        if (weights[token] == 0) continue;
        std::copy_n(args.in<T>(0) + token * embed_, embed_, tile_inputs(args) + row * embed_);
        tile_tokens(args)[row++] = token;
      }
      run_tile(args, rows, total);
      if (op_.with_gradients)
        add_gradients(args, rows, sums, left == scored ? Write::kReplace : Write::kAdd);
      left -= rows;
    }
    if (is_summed_apart) {
      parallel_ranges(vocab_ * embed_, kTaskElements, [&](int64_t begin, int64_t end) {
        typed_simd<T>().narrow(sums + begin, args.out<T>(3) + begin, end - begin);
      });
    }
    if (!op_.is_by_token) *args.out(0) = static_cast<float>(total.loss);
    *args.out(1) = static_cast<float>(total.z_loss);
  }

 private:
  static constexpr bool kIsNarrow = std::is_same_v<T, BFloat16>;
  static constexpr DType kDType = kIsNarrow ? DType::kBFloat16 : DType::kFloat32;
  static constexpr int64_t kPartBytes = sizeof(RowPart);
  static constexpr int64_t kSumBytes = sizeof(float);

  // A few tiles add to the projection's gradient where it lies, and each rounds it. That at most
  // doubles the error of rounding once, and saves twice the gradient's memory.
  bool has_wide_sums(int64_t tiles) const {
    constexpr int64_t kMostRoundings = 4;
    return kIsNarrow && op_.gradients() == 2 && tiles > kMostRoundings;
  }

  // The scratch memory has the planes of logits, and then these.
  int64_t planes() const { return !kIsNarrow && op_.soft_cap > 0 ? 2 : 1; }
  int64_t inputs_offset() const { return aligned(tile_, planes() * vocab_ * size_of(kDType)); }
  int64_t tokens_offset() const {
    return inputs_offset() + aligned(tile_, embed_ * size_of(kDType));
  }
  int64_t parts_offset() const { return tokens_offset() + aligned(tile_, size_of(DType::kInt32)); }
  int64_t sums_offset() const {
    return parts_offset() + aligned(tile_, op_.vocab_group.size() * kPartBytes);
  }

  static int64_t aligned(int64_t rows, int64_t bytes) {
    constexpr int64_t kCacheLine = 64;
    return round_up(checked_product(rows, bytes), kCacheLine);
  }
  template <typename Element>
  static Element* in_scratch(const Arguments& args, int64_t offset) {
    return reinterpret_cast<Element*>(args.scratch_bytes + offset);
  }
  T* tile_inputs(const Arguments& args) const { return in_scratch<T>(args, inputs_offset()); }
  int32_t* tile_tokens(const Arguments& args) const {
    return in_scratch<int32_t>(args, tokens_offset());
  }

  auto logits_of(const Arguments& args, int64_t member, int64_t row) const {
    const int64_t real = std::clamp<int64_t>(op_.whole_vocab - member * vocab_, 0, vocab_);
    const int64_t index = args.in<int32_t>(2)[tile_tokens(args)[row]] - member * vocab_;
    T* const logits = args.scratch<T>() + row * vocab_;
    T* const target = index >= 0 && index < real ? logits + index : nullptr;
    if constexpr (kIsNarrow) {
      return BFloat16Logits{logits, real, target, op_.soft_cap};
    } else {
      return Float32Logits{logits, real, target, op_.soft_cap, tile_ * vocab_};
    }
  }

  void run_tile(const Arguments& args, int64_t rows, Losses& total) const {
    const int32_t* tokens = tile_tokens(args);
    const int64_t member = op_.vocab_group.index_of(args.device.number());
    auto* parts = in_scratch<RowPart>(args, parts_offset());
    RowPart* own = parts + member * rows;
    const auto exponentiate = [&](int64_t row) {
      own[row] = logits_of(args, member, row).exponentiate();
    };
    const auto differentiate = [&](int64_t row) {
      if (!op_.with_gradients) return;
      const float weight = args.in(3)[tokens[row]];
      const double logsumexp = logsumexp_of(parts + row, rows);
      const double share = std::exp(own[row].exponentials.peak - logsumexp);
      const auto factor = static_cast<float>(weight * (1 + 2 * op_.z_loss * logsumexp) * share);
      logits_of(args, member, row).differentiate(own[row], {factor, weight});
    };

    matmul({rows, vocab_, embed_}, {tile_inputs(args), false, kDType},
           {args.in(1), vocab_first_, projection_dtype_}, {args.scratch(), kDType});
    if (op_.vocab_group.size() == 1) {
      parallel_rows(rows, vocab_, [&](int64_t row) {  // One pass, while the row is in cache.
        exponentiate(row);
        differentiate(row);
      });
    } else {
      parallel_rows(rows, vocab_, exponentiate);
      args.device.finish_all();
      args.device.swap(op_.vocab_group, reinterpret_cast<std::byte*>(own), 0,
                       reinterpret_cast<std::byte*>(parts), rows * kPartBytes);
      parallel_rows(rows, vocab_, differentiate);
    }
    for (int64_t row = 0; row < rows; ++row) {
      const Losses losses = losses_of(parts + row, rows, args.in(3)[tokens[row]]);
      if (op_.is_by_token) args.out(0)[tokens[row]] = static_cast<float>(losses.loss);
      total = {total.loss + losses.loss, total.z_loss + losses.z_loss};
    }
  }

  // A token's parts lie `stride` apart.
  double logsumexp_of(const RowPart* parts, int64_t stride) const {
    const int64_t end = op_.vocab_group.size() * stride;
    double peak = parts[0].exponentials.peak;
    for (int64_t i = 0; i < end; i += stride)
      peak = std::max<double>(peak, parts[i].exponentials.peak);
    double total = 0;
    for (int64_t i = 0; i < end; i += stride)
      total += parts[i].exponentials.total * std::exp(parts[i].exponentials.peak - peak);
    return peak + std::log(total);
  }

  Losses losses_of(const RowPart* parts, int64_t stride, float weight) const {
    const double logsumexp = logsumexp_of(parts, stride);
    const double z_loss = op_.z_loss * logsumexp * logsumexp;
    double nll = logsumexp;
    for (int64_t i = 0; i < op_.vocab_group.size(); ++i) nll -= parts[i * stride].target_logit;
    return {weight * (nll + z_loss), weight * z_loss};
  }

  // The padding's logits, and so its slopes, are zeros.
  void add_gradients(const Arguments& args, int64_t rows, float* sums, Write write) const {
    const T* slopes = args.scratch<T>();
    T* x = tile_inputs(args);
    if (!op_.skips_projection) {
      const MatmulResult out =
          sums != nullptr ? MatmulResult{sums} : MatmulResult{args.out(3), kDType};
      vocab_first_
          ? matmul({vocab_, embed_, rows}, {slopes, true, kDType}, {x, false, kDType}, out, write)
          : matmul({embed_, vocab_, rows}, {x, true, kDType}, {slopes, false, kDType}, out, write);
    }
    matmul({rows, embed_, vocab_}, {slopes, false, kDType},
           {args.in(1), !vocab_first_, projection_dtype_}, {x, kDType});
    for (int64_t row = 0; row < rows; ++row)
      std::copy_n(x + row * embed_, embed_, args.out<T>(2) + tile_tokens(args)[row] * embed_);
  }

  op::CrossEntropy op_;
  int64_t tokens_;
  int64_t embed_;
  int64_t vocab_;
  int64_t tile_;
  bool vocab_first_;
  DType projection_dtype_;
};

}  // namespace

CompiledKernel make_kernel(const op::CrossEntropy& op, const Node& node) {
  return with_float_type(node.inputs[0].dtype(), [&]<typename T>(T /*element*/) {
    const TiledLoss<T> loss(op, node);
    return CompiledKernel{loss, {}, loss.scratch()};
  });
}

}  // namespace weft::cpu
