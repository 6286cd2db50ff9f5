// The output projection and the loss, a tile of tokens at a time. Each tile's logits turn into
// their own gradient where they lie, so the logits of the whole batch never exist.
#include <algorithm>

#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/kernels/matmul.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/kernels.h"
#include "weft/base/arithmetic.h"

namespace weft::cpu {
namespace {

// Every tile reads the whole projection three times, which fewer rows would not repay.
constexpr int64_t kTileRows = 1024;

class TiledLoss {
 public:
  TiledLoss(const op::CrossEntropy& op, const Node& node)
      : op_(op),
        tokens_(node.inputs[2].shape().elements()),
        embed_(node.inputs[0].shape().back().size),
        vocab_(node.inputs[1].shape().elements() / embed_),
        tile_(ceil_div(tokens_, std::max(op.min_tiles, ceil_div(tokens_, kTileRows)))),
        vocab_first_(node.inputs[1].shape().back() == node.inputs[0].shape().back()) {}

  Workspace scratch() const {
    return scratch_of("a tile of logits", checked_product(tile_, (vocab_ + 2) * kElementBytes));
  }

  void operator()(const Arguments& args) const {
    float* logits = args.scratch();
    auto* losses = reinterpret_cast<RowLoss*>(logits + tile_ * vocab_);
    double loss = 0;
    double z_loss = 0;
    for (int64_t first = 0; first < tokens_; first += tile_) {
      const int64_t rows = std::min(tile_, tokens_ - first);
      matmul({rows, vocab_, embed_}, {args.in(0) + first * embed_}, {args.in(1), vocab_first_},
             logits);
      parallel_ranges(rows, rows_per_task(vocab_), [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          const RowTarget target = {args.in<int32_t>(2)[first + row], args.in(3)[first + row],
                                    op_.z_loss, op_.with_gradients};
          losses[row] = simd().softmax_loss(logits + row * vocab_, vocab_, target);
        }
      });
      for (int64_t row = 0; row < rows; ++row) {
        loss += losses[row].loss;
        z_loss += losses[row].z_loss;
      }
      if (op_.with_gradients) add_gradients(args, logits, first, rows);
    }
    *args.out(0) = static_cast<float>(loss);
    *args.out(1) = static_cast<float>(z_loss);
  }

 private:
  void add_gradients(const Arguments& args, const float* slopes, int64_t first,
                     int64_t rows) const {
    const float* x = args.in(0) + first * embed_;
    const Write write = first == 0 ? Write::kReplace : Write::kAdd;
    if (vocab_first_) {
      matmul({vocab_, embed_, rows}, {slopes, true}, {x}, args.out(3), write);
    } else {
      matmul({embed_, vocab_, rows}, {x, true}, {slopes}, args.out(3), write);
    }
    matmul({rows, embed_, vocab_}, {slopes}, {args.in(1), !vocab_first_},
           args.out(2) + first * embed_);
  }

  op::CrossEntropy op_;
  int64_t tokens_;
  int64_t embed_;
  int64_t vocab_;
  int64_t tile_;
  bool vocab_first_;
};

}  // namespace

Kernel make_kernel(const op::CrossEntropy& op, const Node& node) {
  const TiledLoss loss(op, node);
  return {loss, {}, loss.scratch()};
}

}  // namespace weft::cpu
