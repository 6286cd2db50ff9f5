// Shares attention out among threads, one block of one head's queries at a time.
#include <algorithm>

#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/kernels.h"
#include "weft/backend/cpu/simd/typed.h"

namespace weft::cpu {
namespace {

struct AttentionLayout {
  AttentionLayout(const Node& node, const AttentionPattern& wanted)
      : query(node.inputs[0].shape()),
        key(node.inputs[1].shape()),
        value_features(node.inputs[2].shape()[3].size),
        pattern(wanted) {}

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
  int64_t shared_floats() const { return floats_before(workers); }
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
    parallel_rows(batch * kv_length * kv_heads, width, [&](int64_t at) {
      const int64_t token = at / kv_heads % kv_length;
      float* keys = keys_of(args, at / kv_heads / kv_length, at % kv_heads);
      std::copy_n(args.in(1) + at * features, features, keys + token * features);
      std::copy_n(args.in(2) + at * value_features, value_features,
                  keys + kv_length * features + token * value_features);
    });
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
            pattern};
  }

  Shape query;
  Shape key;
  int64_t value_features;
  AttentionPattern pattern;
  int64_t batch = query[0].size;
  int64_t length = query[1].size;
  int64_t heads = query[2].size;
  int64_t features = query[3].size;
  int64_t kv_length = key[1].size;
  int64_t kv_heads = key[2].size;
  int64_t width = padded_features(std::max(features, value_features));
  int64_t workers = thread_count();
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

// A task adds up the key and value gradients of one key head, from a share of its query blocks.
CompiledKernel make_kernel(const op::AttentionGrad& op, const Node& node) {
  constexpr int64_t kWantedTasks = 16;
  const AttentionLayout layout(node, op.pattern);
  const int64_t key_heads = layout.batch * layout.kv_heads;
  const int64_t splits = std::min(ceil_div(kWantedTasks, key_heads), layout.query_blocks());
  const int64_t sum_floats = layout.kv_length * layout.width;
  const auto run = [=](const Arguments& args) {
    const auto sums = [&](int64_t task) {
      return args.scratch() + layout.shared_floats() + task * 2 * sum_floats;
    };
    layout.find_key_spans(args);
    layout.gather_keys(args);
    parallel_tasks(key_heads * splits, [&](int64_t task, int worker) {
      const int64_t row = task / splits / layout.kv_heads;
      const int64_t first_head = task / splits % layout.kv_heads * layout.group();
      float* key_sums = sums(task);
      std::fill_n(key_sums, 2 * sum_floats, 0.0F);
      for (int64_t block = task % splits; block < layout.query_blocks(); block += splits) {
        for (int64_t head = first_head; head < first_head + layout.group(); ++head) {
          const int64_t at = layout.query_offset(row, head, block);
          const int64_t totals = layout.logsumexp_offset(row, head, block);
          const AttentionGradients gradients = {
              args.in(7) + at * layout.value_features,
              args.in(8) + totals,
              args.in(9) + at * layout.value_features,
              args.out(0) + at * layout.features,
              key_sums,
              key_sums + sum_floats,
              args.operands.size() > 10 ? args.in(10) + totals : nullptr};
          simd().attend_grad(layout.block_of(args, row, head, block), gradients,
                             layout.tiles(args, worker));
        }
      }
    });
    parallel_tasks(key_heads, [&](int64_t key_head, int /*worker*/) {
      const int64_t row = key_head / layout.kv_heads;
      const int64_t head = key_head % layout.kv_heads;
      for (const int result : {1, 2}) {
        const float* from = sums(key_head * splits) + (result - 1) * sum_floats;
        const int64_t features = result == 1 ? layout.features : layout.value_features;
        for (int64_t key = 0; key < layout.kv_length; ++key) {
          const int64_t at = ((row * layout.kv_length + key) * layout.kv_heads + head);
          typed_simd<float>().sum_rows(from + key * layout.width, splits, 2 * sum_floats,
                                       args.out(result) + at * features, features);
        }
      }
    });
  };
  const int64_t floats = layout.shared_floats() + key_heads * splits * 2 * sum_floats;
  return {run, {}, scratch_of("attention's partial gradients", floats * kElementBytes)};
}

}  // namespace weft::cpu
