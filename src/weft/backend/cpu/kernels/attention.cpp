// Shares attention out among threads, one block of one head's queries at a time.
#include <algorithm>
#include <cstring>
#include <utility>

#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/bfloat16_kernels.h"
#include "weft/backend/cpu/simd/kernels.h"
#include "weft/backend/cpu/simd/typed.h"

namespace weft::cpu {
namespace {

// Intel's processors multiply pairs no faster than float32.
const PairedKernels* kernels_for_pairs(DType dtype) {
#ifdef __x86_64__
  if (__builtin_cpu_is("intel")) return nullptr;
#endif
  return dtype == DType::kBFloat16 ? bfloat16_kernels().paired : nullptr;
}

// Runs the float32 kernels on a block of bfloat16 queries, by way of copies.
class WidenedBlock {
 public:
  static constexpr int64_t kCopies = 4;

  WidenedBlock(const AttentionBlock& block, float* tiles)
      : block_(block),
        heads_(block.queries.heads),
        tiles_(tiles),
        free_(tiles + attention_tile_floats(block.width())) {
    block_.query = widened(block.query, block.features);
    block_.queries.heads = 1;
  }

  void attend(void* context, float* logsumexps) {
    simd().attend(block_, free_, logsumexps, tiles_);
    narrow_result(block_.value_features, context);
  }

  void attend_grad(const AttentionGradients& gradients) {
    AttentionGradients wide = gradients;
    wide.context = widened(gradients.context, block_.value_features);
    wide.cotangent = widened(gradients.cotangent, block_.value_features);
    wide.query = free_;
    simd().attend_grad(block_, wide, tiles_);
    narrow_result(block_.features, gradients.query);
  }

 private:
  const float* widened(const void* from, int64_t features) {
    for (int64_t i = 0; i < block_.queries.count; ++i) {
      typed_simd<BFloat16>().widen(static_cast<const BFloat16*>(from) + i * heads_ * features, 1,
                                   free_ + i * features, features);
    }
    return std::exchange(free_, free_ + kAttentionBlock * block_.width());
  }

  void narrow_result(int64_t features, void* to) const {
    for (int64_t i = 0; i < block_.queries.count; ++i) {
      typed_simd<BFloat16>().narrow(free_ + i * features,
                                    static_cast<BFloat16*>(to) + i * heads_ * features, features);
    }
  }

  AttentionBlock block_;
  int64_t heads_;
  float* tiles_;
  float* free_;
};

struct AttentionLayout {
  AttentionLayout(const Node& node, const AttentionPattern& wanted)
      : dtype(node.inputs[0].dtype()),
        is_backward(node.is<op::AttentionGrad>()),
        query(node.inputs[0].shape()),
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
  // Of one token's features.
  int64_t row_floats(int64_t count) const { return paired != nullptr ? ceil_div(count, 2) : count; }
  int64_t key_floats() const { return kv_length * row_floats(features); }
  // Going forward, the kernel of pairs reads the values only as its paired tokens.
  bool has_value_rows() const { return paired == nullptr || is_backward; }
  int64_t rows_floats() const {
    return round_up(key_floats() + (has_value_rows() ? kv_length * row_floats(value_features) : 0),
                    kWidestVector);
  }
  int64_t head_floats() const {
    return rows_floats() + (paired != nullptr ? ceil_div(kv_length, 2) * width : 0);
  }
  bool is_widened() const { return dtype == DType::kBFloat16 && paired == nullptr; }
  int64_t floats_before(int64_t worker) const {
    const int64_t copies = is_widened() ? WidenedBlock::kCopies * kAttentionBlock * width : 0;
    return span_floats() + batch * kv_heads * head_floats() +
           worker * (attention_tile_floats(width) + copies);
  }
  int64_t shared_floats() const { return floats_before(workers); }
  float* tiles(const Arguments& args, int worker) const {
    return args.scratch() + floats_before(worker);
  }
  // Its values follow, and then its paired tokens.
  float* keys_of(const Arguments& args, int64_t row, int64_t key_head) const {
    return args.scratch() + span_floats() + (row * kv_heads + key_head) * head_floats();
  }

  // Every block of queries reads a head's keys, which would collide in the cache if other heads'
  // lay between them.
  void gather_keys(const Arguments& args) const {
    parallel_rows(batch * key_blocks() * kv_heads, kAttentionBlock * width, [&](int64_t task) {
      const int64_t row = task / kv_heads / key_blocks();
      const int64_t first = task / kv_heads % key_blocks() * kAttentionBlock;
      const int64_t count = std::min(kAttentionBlock, kv_length - first);
      const int64_t at = (row * kv_length + first) * kv_heads + task % kv_heads;
      float* keys = keys_of(args, row, task % kv_heads);
      copy_tokens(in(args, 1, at * features), count, features, keys + first * row_floats(features));
      if (has_value_rows()) {
        copy_tokens(in(args, 2, at * value_features), count, value_features,
                    keys + key_floats() + first * row_floats(value_features));
      }
      if (paired == nullptr) return;
      const int64_t own = is_backward ? features : value_features;
      paired->pair_tokens(args.in<BFloat16>(is_backward ? 1 : 2) + at * own, kv_heads * own, count,
                          own, keys + rows_floats() + first / 2 * width, width);
    });
  }

  void copy_tokens(const std::byte* from, int64_t tokens, int64_t count, float* to) const {
    for (int64_t token = 0; token < tokens; ++token) {
      if (is_widened()) {
        typed_simd<BFloat16>().widen(reinterpret_cast<const BFloat16*>(from), 1, to, count);
      } else {
        to[row_floats(count) - 1] = 0;  // An odd feature is paired with a zero.
        std::memcpy(to, from, count * size_of(dtype));
      }
      from += kv_heads * count * size_of(dtype);
      to += row_floats(count);
    }
  }

  const std::byte* in(const Arguments& args, int operand, int64_t element) const {
    return args.operands[operand] + element * size_of(dtype);
  }
  std::byte* out(const Arguments& args, int result, int64_t element) const {
    return args.results[result] + element * size_of(dtype);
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
            in(args, 0, query_offset(row, head, block) * features),
            keys,
            keys + key_floats(),
            value_features,
            pattern,
            keys + rows_floats()};
  }

  void attend(const AttentionBlock& block, void* context, float* logsumexps, float* memory) const {
    if (is_widened()) return WidenedBlock(block, memory).attend(context, logsumexps);
    paired != nullptr ? paired->attend(block, static_cast<BFloat16*>(context), logsumexps, memory)
                      : simd().attend(block, static_cast<float*>(context), logsumexps, memory);
  }

  void attend_grad(const AttentionBlock& block, const AttentionGradients& gradients,
                   float* memory) const {
    if (is_widened()) return WidenedBlock(block, memory).attend_grad(gradients);
    (paired != nullptr ? paired->attend_grad : simd().attend_grad)(block, gradients, memory);
  }

  // Of one key: `count` features from each of `splits` sums, which lie `stride` apart.
  void write_total(float* sums, int64_t splits, int64_t stride, void* to, int64_t count) const {
    const bool rounds = dtype == DType::kBFloat16;
    typed_simd<float>().sum_rows(sums, splits, stride, rounds ? sums : static_cast<float*>(to),
                                 count);
    if (rounds) typed_simd<BFloat16>().narrow(sums, static_cast<BFloat16*>(to), count);
  }

  DType dtype;
  bool is_backward;
  const PairedKernels* paired = kernels_for_pairs(dtype);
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
      layout.attend(
          layout.block_of(args, row, head, block),
          layout.out(args, 0, layout.query_offset(row, head, block) * layout.value_features),
          args.out(1) + layout.logsumexp_offset(row, head, block), layout.tiles(args, worker));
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
              layout.in(args, 7, at * layout.value_features),
              args.in(8) + totals,
              layout.in(args, 9, at * layout.value_features),
              layout.out(args, 0, at * layout.features),
              key_sums,
              key_sums + sum_floats,
              args.operands.size() > 10 ? args.in(10) + totals : nullptr};
          layout.attend_grad(layout.block_of(args, row, head, block), gradients,
                             layout.tiles(args, worker));
        }
      }
    });
    parallel_tasks(key_heads, [&](int64_t key_head, int /*worker*/) {
      const int64_t row = key_head / layout.kv_heads;
      const int64_t head = key_head % layout.kv_heads;
      for (const int result : {1, 2}) {
        float* from = sums(key_head * splits) + (result - 1) * sum_floats;
        const int64_t features = result == 1 ? layout.features : layout.value_features;
        for (int64_t key = 0; key < layout.kv_length; ++key) {
          const int64_t at = ((row * layout.kv_length + key) * layout.kv_heads + head);
          layout.write_total(from + key * layout.width, splits, 2 * sum_floats,
                             layout.out(args, result, at * features), features);
        }
      }
    });
  };
  const int64_t floats = layout.shared_floats() + key_heads * splits * 2 * sum_floats;
  return {run, {}, scratch_of("attention's partial gradients", floats * kElementBytes)};
}

}  // namespace weft::cpu
