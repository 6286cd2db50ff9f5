// The output projection and the loss, a tile of tokens at a time. Each tile's logits turn into
// their own gradient where they lie, so the logits of the whole batch never exist. Tokens of no
// weight, such as a prompt's, are passed over.
#include <algorithm>
#include <cmath>

#include "weft/backend/cpu/device.h"
#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/kernels/matmul.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/kernels.h"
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

class TiledLoss {
 public:
  TiledLoss(const op::CrossEntropy& op, const Node& node)
      : op_(op),
        tokens_(node.inputs[2].shape().elements()),
        embed_(node.inputs[0].shape().back().size),
        vocab_(node.inputs[1].shape().elements() / embed_),
        tile_(loss_tile_rows(op, tokens_)),
        vocab_first_(node.inputs[1].shape().back() == node.inputs[0].shape().back()) {}

  Workspace scratch() const {
    return scratch_of("a tile of logits",
                      checked_product(tile_, (planes() * vocab_ + embed_ + 1) * kElementBytes +
                                                 op_.vocab_group.size() * kPartBytes));
  }

  void operator()(const Arguments& args) const {
    const float* weights = args.in(3);
    const int64_t scored = tokens_ - std::count(weights, weights + tokens_, 0.0F);
    if (op_.is_by_token) std::fill_n(args.out(0), tokens_, 0.0F);
    if (op_.with_gradients && scored < tokens_) std::fill_n(args.out(2), tokens_ * embed_, 0.0F);
    if (op_.gradients() == 2 && scored == 0) std::fill_n(args.out(3), vocab_ * embed_, 0.0F);

    Losses total;
    int32_t token = 0;
    for (int64_t left = scored, tiles = ceil_div(scored, tile_); tiles > 0; --tiles) {
      const int64_t rows = ceil_div(left, tiles);
      for (int64_t row = 0; row < rows; ++token) {
        if (weights[token] == 0) continue;
        std::copy_n(args.in(0) + token * embed_, embed_, tile_inputs(args) + row * embed_);
        tile_tokens(args)[row++] = token;
      }
      run_tile(args, rows, total);
      if (op_.with_gradients)
        add_gradients(args, rows, left == scored ? Write::kReplace : Write::kAdd);
      left -= rows;
    }
    if (!op_.is_by_token) *args.out(0) = static_cast<float>(total.loss);
    *args.out(1) = static_cast<float>(total.z_loss);
  }

 private:
  static constexpr int64_t kPartBytes = sizeof(RowPart);

  // The slopes of a soft cap follow the logits.
  int64_t planes() const { return op_.soft_cap > 0 ? 2 : 1; }

  // These follow the planes.
  float* tile_inputs(const Arguments& args) const {
    return args.scratch() + planes() * tile_ * vocab_;
  }
  int32_t* tile_tokens(const Arguments& args) const {
    return reinterpret_cast<int32_t*>(tile_inputs(args) + tile_ * embed_);
  }

  void run_tile(const Arguments& args, int64_t rows, Losses& total) const {
    const int32_t* tokens = tile_tokens(args);
    const int64_t member = op_.vocab_group.index_of(args.device.number());
    const int64_t real = std::clamp<int64_t>(op_.whole_vocab - member * vocab_, 0, vocab_);
    const auto target_of = [&](int64_t row) {
      const int64_t target = args.in<int32_t>(2)[tokens[row]] - member * vocab_;
      return target >= 0 && target < real ? args.scratch() + row * vocab_ + target : nullptr;
    };
    const auto for_rows = [&](FunctionRef<void(int64_t row, float* logits)> visit) {
      parallel_rows(rows, vocab_, [&](int64_t row) { visit(row, args.scratch() + row * vocab_); });
    };
    auto* parts = reinterpret_cast<RowPart*>(tile_tokens(args) + tile_);
    RowPart* own = parts + member * rows;
    const auto exponentiate = [&](int64_t row, float* logits) {
      if (op_.soft_cap > 0) simd().soft_cap(op_.soft_cap, logits, logits + tile_ * vocab_, real);
      own[row].target_logit = target_of(row) == nullptr ? 0 : *target_of(row);
      own[row].exponentials = simd().exponentiate(logits, real);
    };
    const auto differentiate = [&](int64_t row, float* logits) {
      if (!op_.with_gradients) return;
      const float weight = args.in(3)[tokens[row]];
      const double logsumexp = logsumexp_of(parts + row, rows);
      const double share = std::exp(own[row].exponentials.peak - logsumexp);
      simd().scale(logits, static_cast<float>(weight * (1 + 2 * op_.z_loss * logsumexp) * share),
                   real);
      if (target_of(row) != nullptr) *target_of(row) -= weight;
      if (op_.soft_cap > 0)
        simd().map(Fn::kMultiply, DType::kFloat32, logits, logits + tile_ * vocab_, nullptr, logits,
                   real);
    };

    matmul({rows, vocab_, embed_}, {tile_inputs(args)}, {args.in(1), vocab_first_}, args.scratch(),
           Write::kReplace, args.device.multiplies_in_bfloat16);
    if (op_.vocab_group.size() == 1) {
      for_rows([&](int64_t row, float* logits) {  // One pass, while the row is in cache.
        exponentiate(row, logits);
        differentiate(row, logits);
      });
    } else {
      for_rows(exponentiate);
      args.device.finish_all();
      args.device.swap(op_.vocab_group, reinterpret_cast<std::byte*>(own), 0,
                       reinterpret_cast<std::byte*>(parts), rows * kPartBytes);
      for_rows(differentiate);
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
  void add_gradients(const Arguments& args, int64_t rows, Write write) const {
    const float* slopes = args.scratch();
    float* x = tile_inputs(args);
    const bool rounds = args.device.multiplies_in_bfloat16;
    if (!op_.skips_projection && vocab_first_) {
      matmul({vocab_, embed_, rows}, {slopes, true}, {x}, args.out(3), write, rounds);
    } else if (!op_.skips_projection) {
      matmul({embed_, vocab_, rows}, {x, true}, {slopes}, args.out(3), write, rounds);
    }
    matmul({rows, embed_, vocab_}, {slopes}, {args.in(1), !vocab_first_}, x, Write::kReplace,
           rounds);
    for (int64_t row = 0; row < rows; ++row)
      std::copy_n(x + row * embed_, embed_, args.out(2) + tile_tokens(args)[row] * embed_);
  }

  op::CrossEntropy op_;
  int64_t tokens_;
  int64_t embed_;
  int64_t vocab_;
  int64_t tile_;
  bool vocab_first_;
};

}  // namespace

CompiledKernel make_kernel(const op::CrossEntropy& op, const Node& node) {
  const TiledLoss loss(op, node);
  return {loss, {}, loss.scratch()};
}

}  // namespace weft::cpu
