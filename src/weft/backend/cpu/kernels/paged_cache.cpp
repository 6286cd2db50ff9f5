// Writing and reading a paged cache, and attending to it where it lies.
#include <algorithm>

#include "weft/backend/cpu/lower.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/decoding.h"
#include "weft/graph/packed.h"

namespace weft::cpu {
namespace {

CachedHead head_of(const CacheLayout& layout, const Tensor& pool) {
  return {layout, nullptr, pool.shape()[1].size, pool.shape()[2].size, 0};
}

CachedHead at(CachedHead cache, std::byte* pool, int64_t head) {
  cache.pool = reinterpret_cast<int32_t*>(pool);
  cache.head = head;
  return cache;
}

template <int kBits>
void write_token(const CachedHead& cache, int64_t slot, const float* codes, float scale) {
  constexpr int64_t kFields = 32 / kBits;
  const NumberFormat format = cache.layout.format;
  const int64_t features = cache.layout.features;
  const int64_t token = slot % kLineWords;
  int32_t* block =
      cache.block(cache.block_number(slot / cache.page_tokens, slot % cache.page_tokens));
  if (is_scaled(format)) cache.scales(block)[token] = scale;
  for (int64_t first = 0; first < features; first += kLineWords) {
    std::array<uint32_t, kLineWords> fields = {};
    to_fields(format, codes + first, std::min(kLineWords, features - first), fields.data());
    uint32_t* lines = reinterpret_cast<uint32_t*>(block) + first / kFields * kLineWords;
    if (cache.layout.is_of_keys) {
      for (int64_t line = 0; line < kLineWords / kFields; ++line) {
        uint32_t word = 0;
        for (int64_t i = 0; i < kFields; ++i) word |= fields[line * kFields + i] << i * kBits;
        lines[line * kLineWords + token] = word;
      }
      continue;
    }
    const auto shift = static_cast<uint32_t>(token % kFields * kBits);
    const uint32_t kept = ~(~0U >> (32 - kBits) << shift);
    uint32_t* line = lines + token / kFields * kLineWords;
    for (int64_t lane = 0; lane < kLineWords; ++lane)
      line[lane] = (line[lane] & kept) | fields[lane] << shift;
  }
}

auto token_writer(NumberFormat format) {
  const int bits = bits_of(format);
  if (bits >= 16) return bits == 32 ? write_token<32> : write_token<16>;
  return bits == 8 ? write_token<8> : write_token<4>;
}

// The first `count` tokens from a block's start on, to rows that are `stride` apart.
void read_block(const CachedHead& cache, const int32_t* pages, int64_t position, int64_t count,
                float* to, int64_t stride) {
  alignas(64) std::array<float, kBlockFloats> floats;
  const CacheLayout& layout = cache.layout;
  int32_t* block = cache.block(
      cache.block_number(pages[position / cache.page_tokens], position % cache.page_tokens));
  for (int64_t first = 0; first < layout.features; first += kStripColumns) {
    const int64_t width = std::min(kStripColumns, layout.features - first);
    layout.is_of_keys
        ? decoding_simd().unpack({layout.format, 1, {block}}, first, width, floats.data())
        : decoding_simd().unpack(cache.values(block, first), 0, count, floats.data());
    const int64_t step = layout.is_of_keys ? kStripColumns : 1;
    for (int64_t token = 0; token < count; ++token) {
      const float scale = is_scaled(layout.format) ? cache.scales(block)[token] : 1;
      const float* from = floats.data() + token * (kStripColumns / step);
      for (int64_t i = 0; i < width; ++i) to[token * stride + first + i] = from[i * step] * scale;
    }
  }
}

class PagedAttention {
 public:
  enum Operand { kQuery, kSegments, kPositions, kKeyPool, kValuePool, kPages };

  PagedAttention(const Node& node, const Node& keys, const Node& values)
      : pattern_(node.as<op::Attention>()->pattern),
        keys_(head_of(keys.as<op::CacheRead>()->layout, keys.inputs[0])),
        values_(head_of(values.as<op::CacheRead>()->layout, values.inputs[0])),
        tokens_(node.types[0].shape[0].size * node.types[0].shape[1].size),
        length_(node.types[0].shape[1].size),
        group_(node.types[0].shape[2].size / keys_.heads),
        row_pages_(keys.inputs[1].shape()[1].size),
        tile_(std::clamp<int64_t>(kMostRows / group_, 1, tokens_)),
        width_(round_up(values_.layout.features, kStripColumns)) {}

  // The first token of each tile, and then each thread's part.
  int64_t scratch_bytes() const {
    return (tile_words() + thread_count() * scratch_floats()) * kElementBytes;
  }

  // The last tokens see the most, so they go first.
  void operator()(const Arguments& args) const {
    auto* const firsts = args.scratch<int32_t>();
    const int64_t tiles = find_tiles(args.in<int32_t>(kPages), firsts);
    parallel_tasks(tiles * keys_.heads, [&](int64_t task, int worker) {
      const int64_t tile = tiles - 1 - task / keys_.heads;
      attend(args, task % keys_.heads, firsts[tile], firsts[tile + 1],
             args.scratch() + tile_words() + worker * scratch_floats());
    });
  }

 private:
  static constexpr int64_t kMostRows = 48;

  int64_t row_blocks() const { return row_pages_ * keys_.page_tokens / kLineWords; }

  int64_t tile_words() const { return round_up(tokens_ + 1, kLineWords); }

  int64_t scratch_floats() const {
    const int64_t scores = row_pages_ * keys_.page_tokens + 2 * kStripColumns;
    return kBlockFloats +
           round_up(tile_ * group_ * (scores + width_ + keys_.layout.features + 2) + row_blocks(),
                    kLineWords);
  }

  // Neighbouring rows with the same pages are of one sequence, and read its keys together. So a
  // flat batch, whose rows are single tokens, is tiled as long rows are. Returns the count.
  int64_t find_tiles(const int32_t* pages, int32_t* firsts) const {
    int64_t tiles = 0;
    for (int32_t token = 0; token < tokens_; ++token) {
      const int32_t* own = pages + token / length_ * row_pages_;
      if (token == 0 || token - firsts[tiles - 1] == tile_ ||
          (token % length_ == 0 && !std::equal(own, own + row_pages_, own - row_pages_)))
        firsts[tiles++] = token;
    }
    firsts[tiles] = static_cast<int32_t>(tokens_);
    return tiles;
  }

  void attend(const Arguments& args, int64_t head, int64_t first, int64_t end,
              float* scratch) const {
    const int64_t row = first / length_;
    const int64_t rows = (end - first) * group_;
    const int64_t heads = keys_.heads * group_;
    const int64_t features = keys_.layout.features;
    float* const context = scratch + kBlockFloats;
    float* const scores = context + rows * width_;
    float* const queries = scratch + scratch_floats() - rows * (features + 2);
    float* const logsumexps = queries + rows * features;
    auto* const positions = reinterpret_cast<int32_t*>(logsumexps + rows);
    const auto token_of = [&](int64_t i) { return first + i / group_; };
    const auto head_at = [&](int64_t i) { return head * group_ + i % group_; };
    for (int64_t i = 0; i < rows; ++i) {
      std::copy_n(args.in(kQuery) + (token_of(i) * heads + head_at(i)) * features, features,
                  queries + i * features);
      positions[i] = args.in<int32_t>(kSegments)[token_of(i)] == 0
                         ? -1
                         : args.in<int32_t>(kPositions)[token_of(i)];
    }
    const CachedHead keys = at(keys_, args.operands[kKeyPool], head);
    int32_t* const blocks = reinterpret_cast<int32_t*>(queries) - row_blocks();
    int32_t* next = blocks;
    for (const int32_t page : std::span(args.in<int32_t>(kPages) + row * row_pages_, row_pages_)) {
      for (int64_t token = 0; token < keys.page_tokens; token += kLineWords)
        *next++ = static_cast<int32_t>(keys.block_number(page, token));
    }
    decoding_simd().attend(
        {rows, queries, positions, pattern_, keys, at(values_, args.operands[kValuePool], head),
         blocks, context, logsumexps, scores},
        scratch);
    for (int64_t i = 0; i < rows; ++i) {
      const int64_t count = values_.layout.features;
      std::copy_n(context + i * width_, count,
                  args.out(0) + (token_of(i) * heads + head_at(i)) * count);
      args.out(1)[(token_of(i) / length_ * heads + head_at(i)) * length_ + token_of(i) % length_] =
          logsumexps[i];
    }
  }

  AttentionPattern pattern_;
  CachedHead keys_;
  CachedHead values_;
  int64_t tokens_;
  int64_t length_;
  int64_t group_;
  int64_t row_pages_;
  int64_t tile_;  // In tokens.
  int64_t width_;
};

}  // namespace

// A cache's keys are at their positions, and its keys and values have the same pages.
std::optional<Step> fuse_paged_attention(const Node& node) {
  if (!attends_to_pages(node)) return std::nullopt;
  const Tensors& in = node.inputs;
  const Node& keys = without_aliases(in[1]).node();
  const Node& values = without_aliases(in[2]).node();
  const PagedAttention attention(node, keys, values);
  return Step{{attention, {}, scratch_of("attention's scores", attention.scratch_bytes())},
              {in[0], in[3], in[4], keys.inputs[0], values.inputs[0], keys.inputs[1]}};
}

CompiledKernel make_kernel(const op::CacheWrite& op, const Node& node) {
  const Shape& pool = node.inputs[0].shape();
  const auto run = [cache = head_of(op.layout, node.inputs[0]), bytes = node.types[0].bytes(),
                    write = token_writer(op.layout.format), slots = pool[0].size * pool[1].size,
                    tokens = node.inputs[3].shape().elements()](const Arguments& args) {
    parallel_copy(args.results[0], args.operands[0], bytes);
    // Neighbouring tokens share words, so threads share out the heads.
    const int64_t features = cache.layout.features;
    parallel_rows(cache.heads, 8 * tokens * features, [&](int64_t head) {
      for (int64_t token = 0; token < tokens; ++token) {
        const int64_t slot = args.in<int32_t>(3)[token];
        const int64_t index = token * cache.heads + head;
        if (slot >= 0 && slot < slots)
          write(at(cache, args.results[0], head), slot, args.in(1) + index * features,
                args.in(2)[index]);
      }
    });
  };
  return {run, {{0, 0}}};
}

CompiledKernel make_kernel(const op::CacheRead& op, const Node& node) {
  return {[cache = head_of(op.layout, node.inputs[0]), batch = node.types[0].shape[0].size,
           tokens = node.types[0].shape[1].size](const Arguments& args) {
    const int64_t stride = cache.heads * cache.layout.features;
    const int64_t blocks = tokens / kLineWords;
    parallel_rows(batch * blocks, kLineWords * stride, [&](int64_t block) {
      const int64_t row = block / blocks;
      const int64_t position = block % blocks * kLineWords;
      const int32_t* pages = args.in<int32_t>(1) + row * tokens / cache.page_tokens;
      const int64_t length = pages[position / cache.page_tokens] < 0 ? 0 : args.in<int32_t>(2)[row];
      const int64_t count = std::clamp<int64_t>(length - position, 0, kLineWords);
      float* to = args.out(0) + block * kLineWords * stride;
      std::fill(to + count * stride, to + kLineWords * stride, 0.0F);
      for (int64_t head = 0; count > 0 && head < cache.heads; ++head)
        read_block(at(cache, args.operands[0], head), pages, position, count,
                   to + head * cache.layout.features, stride);
    });
  }};
}

}  // namespace weft::cpu
