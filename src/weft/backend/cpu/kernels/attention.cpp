// Shares attention out among threads, one block of one head's queries at a time.
#include <algorithm>

#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/kernels.h"

namespace weft::cpu {
namespace {

class AttentionLayout {
 public:
  AttentionLayout(const Node& node, const AttentionPattern& pattern) : pattern_(pattern) {
    const Shape& query = node.inputs[0].shape();
    const Shape& key = node.inputs[1].shape();
    batch = query[0].size;
    length = query[1].size;
    heads = query[2].size;
    kv_length = key[1].size;
    kv_heads = key[2].size;
    features = query[3].size;
    value_features = node.inputs[2].shape()[3].size;
    width = padded_features(std::max(features, value_features));
  }

  int64_t group() const { return heads / kv_heads; }
  int64_t query_blocks() const { return ceil_div(length, kAttentionBlock); }
  int64_t key_blocks() const { return ceil_div(kv_length, kAttentionBlock); }

  // The scratch memory holds the key blocks' spans, the keys and values by head, each worker's
  // tiles, and then partial sums.
  int64_t span_floats() const {
    return round_up(batch * key_blocks() * static_cast<int64_t>(sizeof(TokenSpan)) / kElementBytes,
                    kWidestVector);
  }
  int64_t head_floats() const {
    return round_up(kv_length * (features + value_features), kWidestVector);
  }
  int64_t floats_before(int64_t worker) const {
    return span_floats() + batch * kv_heads * head_floats() + worker * attention_tile_floats(width);
  }
  int64_t shared_floats() const { return floats_before(workers_); }
  float* tiles(const Arguments& args, int worker) const {
    return args.scratch() + floats_before(worker);
  }
  // Its values follow.
  float* keys_of(const Arguments& args, int64_t row, int64_t key_head) const {
    return args.scratch() + span_floats() + (row * kv_heads + key_head) * head_floats();
  }

  // Every block of queries reads a head's keys, which would collide in the cache if other heads'
  // lay between them.
  void gather_keys(const Arguments& args) const {
    const auto gather = [&](int64_t begin, int64_t end) {
      for (int64_t at = begin; at < end; ++at) {
        const int64_t token = at / kv_heads % kv_length;
        float* keys = keys_of(args, at / kv_heads / kv_length, at % kv_heads);
        std::copy_n(args.in(1) + at * features, features, keys + token * features);
        std::copy_n(args.in(2) + at * value_features, value_features,
                    keys + kv_length * features + token * value_features);
      }
    };
    parallel_ranges(batch * kv_length * kv_heads, rows_per_task(width), gather);
  }

  void find_key_spans(const Arguments& args) const {
    for (int64_t row = 0; row < batch; ++row) {
      for (int64_t first = 0; first < kv_length; first += kAttentionBlock) {
        const int64_t token = row * kv_length + first;
        args.scratch<TokenSpan>()[row * key_blocks() + first / kAttentionBlock] =
            TokenSpan::of(args.in<int32_t>(5) + token, args.in<int32_t>(6) + token,
                          std::min(kAttentionBlock, kv_length - first));
      }
    }
  }

  // In vectors of features.
  int64_t query_offset(int64_t row, int64_t head, int64_t block) const {
    return (row * length + block * kAttentionBlock) * heads + head;
  }
  int64_t logsumexp_offset(int64_t row, int64_t head, int64_t block) const {
    return (row * heads + head) * length + block * kAttentionBlock;
  }

  AttentionBlock block_of(const Arguments& args, int64_t row, int64_t head, int64_t block) const {
    const int64_t first = block * kAttentionBlock;
    const float* keys = keys_of(args, row, head / group());
    const auto tokens = [&](int segments, int64_t start, int64_t count, int64_t head_count) {
      return TokenRows{count, head_count, args.in<int32_t>(segments) + start,
                       args.in<int32_t>(segments + 1) + start};
    };
    return {features,
            tokens(3, row * length + first, std::min(kAttentionBlock, length - first), heads),
            tokens(5, row * kv_length, kv_length, 1),
            args.scratch<TokenSpan>() + row * key_blocks(),
            args.in(0) + query_offset(row, head, block) * features,
            keys,
            keys + kv_length * features,
            value_features,
            pattern_};
  }

  int64_t batch;
  int64_t length;
  int64_t heads;
  int64_t kv_length;
  int64_t kv_heads;
  int64_t features;
  int64_t value_features;
  int64_t width;

 private:
  AttentionPattern pattern_;
  int64_t workers_ = thread_count();
};

// A task adds up the key and value gradients of one key head, from a share of its query blocks.
class AttentionBackward {
 public:
  AttentionBackward(const op::AttentionGrad& op, const Node& node)
      : layout_(node, op.pattern),
        key_heads_(layout_.batch * layout_.kv_heads),
        splits_(std::min(ceil_div(kWantedTasks, key_heads_), layout_.query_blocks())),
        sum_floats_(layout_.kv_length * layout_.width) {}

  Workspace scratch() const {
    return scratch_of(
        "attention's partial gradients",
        (layout_.shared_floats() + key_heads_ * splits_ * 2 * sum_floats_) * kElementBytes);
  }

  void operator()(const Arguments& args) const {
    layout_.find_key_spans(args);
    layout_.gather_keys(args);
    parallel_tasks(key_heads_ * splits_,
                   [&](int64_t task, int worker) { run_task(args, task, worker); });
    parallel_tasks(key_heads_, [&](int64_t head, int /*worker*/) { add_splits(args, head); });
  }

 private:
  static constexpr int64_t kWantedTasks = 16;

  float* sums(const Arguments& args, int64_t task) const {
    return args.scratch() + layout_.shared_floats() + task * 2 * sum_floats_;
  }

  void run_task(const Arguments& args, int64_t task, int worker) const {
    const int64_t row = task / splits_ / layout_.kv_heads;
    const int64_t first_head = task / splits_ % layout_.kv_heads * layout_.group();
    float* key_sums = sums(args, task);
    std::fill_n(key_sums, 2 * sum_floats_, 0.0F);
    for (int64_t block = task % splits_; block < layout_.query_blocks(); block += splits_) {
      for (int64_t head = first_head; head < first_head + layout_.group(); ++head) {
        const int64_t at = layout_.query_offset(row, head, block);
        const int64_t totals = layout_.logsumexp_offset(row, head, block);
        const AttentionGradients gradients = {
            args.in(7) + at * layout_.value_features,
            args.in(8) + totals,
            args.in(9) + at * layout_.value_features,
            args.out(0) + at * layout_.features,
            key_sums,
            key_sums + sum_floats_,
            args.operands.size() > 10 ? args.in(10) + totals : nullptr};
        simd().attend_grad(layout_.block_of(args, row, head, block), gradients,
                           layout_.tiles(args, worker));
      }
    }
  }

  void add_splits(const Arguments& args, int64_t key_head) const {
    const int64_t row = key_head / layout_.kv_heads;
    const int64_t head = key_head % layout_.kv_heads;
    for (const int result : {1, 2}) {
      const float* from = sums(args, key_head * splits_) + (result - 1) * sum_floats_;
      const int64_t features = result == 1 ? layout_.features : layout_.value_features;
      for (int64_t key = 0; key < layout_.kv_length; ++key) {
        const int64_t at = ((row * layout_.kv_length + key) * layout_.kv_heads + head);
        simd().sum_rows(from + key * layout_.width, splits_, 2 * sum_floats_,
                        args.out(result) + at * features, features);
      }
    }
  }

  AttentionLayout layout_;
  int64_t key_heads_;
  int64_t splits_;
  int64_t sum_floats_;
};

}  // namespace

CompiledKernel make_kernel(const op::Attention& op, const Node& node) {
  const AttentionLayout layout(node, op.pattern);
  const auto run = [layout](const Arguments& args) {
    layout.find_key_spans(args);
    layout.gather_keys(args);
    const int64_t blocks = layout.query_blocks();
    parallel_tasks(layout.batch * layout.heads * blocks, [&](int64_t task, int worker) {
      const int64_t block = blocks - 1 - task % blocks;  // The last see most keys; start with them.
      const int64_t head = task / blocks % layout.heads;
      const int64_t row = task / blocks / layout.heads;
      simd().attend(layout.block_of(args, row, head, block),
                    args.out(0) + layout.query_offset(row, head, block) * layout.value_features,
                    args.out(1) + layout.logsumexp_offset(row, head, block),
                    layout.tiles(args, worker));
    });
  };
  return {run, {}, scratch_of("attention's tiles", layout.shared_floats() * kElementBytes)};
}

CompiledKernel make_kernel(const op::AttentionGrad& op, const Node& node) {
  const AttentionBackward backward(op, node);
  return {backward, {}, backward.scratch()};
}

}  // namespace weft::cpu
