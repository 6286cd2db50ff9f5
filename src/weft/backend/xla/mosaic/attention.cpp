// Flash attention for TPUs: one kernel forward, one for the queries' gradient and one for the keys'
// and values'. Scores are held as [keys, queries], so that what belongs to a query is a row of
// lanes. A table made from the tokens' places skips the blocks that are wholly masked, and
// the mask of those that are wholly visible.
#include "weft/backend/xla/lower.h"
#include "weft/backend/xla/mosaic/block_table.h"
#include "weft/backend/xla/mosaic/builder.h"
#include "weft/base/arithmetic.h"
#include "weft/graph/collectives.h"
#include "weft/graph/ops.h"

namespace weft::xla {
namespace {

constexpr int64_t kLanes = Mosaic::kLanes;
constexpr Axis kQueryBlocks{"query_blocks"};
constexpr Axis kKeyBlocks{"key_blocks"};
constexpr Axis kWithin{"within_block"};
constexpr Axis kRow{"row"};

// Below kSeesNothing, so that its weight is 0 beside any maximum.
constexpr double kMasked = 2.0 * kSeesNothing;

// A kernel's blocks. The forward kernel's inputs end before kLogsumexp. With a local pattern,
// either kernel has one more: the earliest position that each query sees.
enum Block {
  kQuery,
  kKey,
  kValue,
  kQuerySegments,
  kQueryPositions,
  kKeySegments,
  kKeyPositions,
  kLogsumexp,
  kDelta,  // dO . O, for each query.
  kCotangent
};

// What a grid point works on.
struct Point {
  Value batch;
  Value head;
  Value key_head;
  Value queries;  // The blocks' indices.
  Value keys;
};

struct Scores {
  Value masked;
  Value unit;  // With a soft cap, the scores over it.
};

Scores scores_of(Mosaic& m, const Values& inputs, const AttentionPattern& pattern, bool is_masked) {
  Value scores = m.product(m.load(inputs[kKey]), 1, m.load(inputs[kQuery]), 1);
  Value unit;
  if (pattern.soft_cap > 0) {
    unit = m.math("tanh", m.arith("mulf", scores, m.splat(1 / pattern.soft_cap, scores.type)));
    scores = m.arith("mulf", unit, m.splat(pattern.soft_cap, scores.type));
  }
  if (!is_masked) return {scores, unit};
  const auto of_keys = [&](Block block) {
    return m.as_column(m.load(inputs[block]), scores.type.sizes[1]);
  };
  const Value is_own = m.equal(of_keys(kKeySegments), m.load(inputs[kQuerySegments]));
  const Value positions = of_keys(kKeyPositions);
  Value is_seen = m.arith("andi", is_own, m.at_most(positions, m.load(inputs[kQueryPositions])));
  if (pattern.is_local())
    is_seen =
        m.arith("andi", is_seen,
                m.at_most(m.broadcast(m.load(inputs.back()), positions.type.sizes), positions));
  return {m.select(is_seen, scores, kMasked), unit};
}

struct ScoreGrads {
  Value probs;
  Value scores;
};

ScoreGrads score_grads(Mosaic& m, const Values& blocks, const AttentionPattern& pattern,
                       bool is_masked) {
  const auto [masked, unit] = scores_of(m, blocks, pattern, is_masked);
  const Value probs = m.math("exp", m.arith("subf", masked, m.load(blocks[kLogsumexp])));
  const Value value = m.load(blocks[kValue]);
  const Value d_probs = m.product(value, 1, m.load(blocks[kCotangent]), 1);
  Value scores = m.arith("mulf", probs, m.arith("subf", d_probs, m.load(blocks[kDelta])));
  if (pattern.soft_cap > 0)
    scores = m.arith("mulf", scores,
                     m.arith("subf", m.splat(1, unit.type), m.arith("mulf", unit, unit)));
  return {m.narrowed(probs, value.type.element), m.narrowed(scores, value.type.element)};
}

void fill(Mosaic& m, const Value& scratch, double value) {
  m.store(scratch, m.splat(value, {"vector", scratch.type.sizes, "f32"}));
}

void add_to(Mosaic& m, const Value& scratch, const Value& term) {
  m.store(scratch, m.arith("addf", m.load(scratch), term));
}

class FlashAttention {
 public:
  FlashAttention(const Tensors& operands, const AttentionMethod& method,
                 const AttentionPattern& pattern)
      : in_(operands),
        pattern_(pattern),
        query_(operands[0].shape()),
        key_(operands[1].shape()),
        query_block_(mosaic_block_size(operands[0].type(), method.query_block)),
        key_block_(mosaic_block_size(operands[1].type(), method.key_block)),
        query_blocks_(ceil_div(query_[1].size, query_block_)),
        key_blocks_(ceil_div(key_[1].size, key_block_)),
        features_(round_up(query_[3].size, kLanes)),
        values_(operands[2].shape()[3]),
        group_(query_[2].size / key_[2].size),
        is_exact_(method.is_exact) {
    const auto in_blocks = [&](int operand, Axis blocks, int64_t size) {
      const Tensor x = padded(in_[operand]);
      const Dim tokens = x.shape()[1];
      return split_axis(x, tokens.axis, {blocks(tokens.size / size), kWithin(size)});
    };
    const SegmentsAndPositions queries = {in_blocks(3, kQueryBlocks, query_block_),
                                          in_blocks(4, kQueryBlocks, query_block_)};
    const SegmentsAndPositions keys = {in_blocks(5, kKeyBlocks, key_block_),
                                       in_blocks(6, kKeyBlocks, key_block_)};
    is_needed_ = may_see(queries, keys, kWithin, pattern);
    is_unmasked_ = sees_all(queries, keys, kWithin, pattern);
    const Tensor segments = padded(in_[3]);
    arrays_ = {
        matrices(in_[0]), matrices(in_[1]), matrices(in_[2]), rows(select(segments, segments, -1)),
        rows(in_[4]),     rows(in_[5]),     rows(in_[6])};
    if (is_attention_gradient(in_)) {
      Tensor delta = sum(widened(in_[7]) * in_[9], {query_[3].axis});
      if (pulls_logsumexps(in_)) delta = delta - in_[10];
      arrays_.insert(arrays_.end(), {rows(in_[8]), rows(delta), matrices(in_[9])});
    }
    if (pattern.is_local()) arrays_.push_back(rows(earliest_visible(pattern, in_[4])));
  }

  Tensors forward() const {
    MosaicKernel kernel = plan("attention", false, 2);
    const Shape& query = arrays_[kQuery].shape();
    const Dim values = arrays_[kValue].shape().back();
    kernel.outputs = {window({in_[0].dtype(), query.replaced(values.axis, {values})}, false),
                      window({DType::kFloat32, {query[0], query[1], kRow(1), query[2]}}, false)};
    kernel.scratch = {{values.size, query_block_}, {1, query_block_}, {1, query_block_}};
    kernel.body = [&](Mosaic& m, const Values& at, const Values& blocks) {
      const auto own = blocks.begin() + std::ssize(arrays_);
      const Value& context = own[2];
      const Value& row_max = own[3];
      const Value& total = own[4];
      m.when(m.equal(at[3], m.integer(0)), [&] {
        fill(m, context, 0);
        fill(m, row_max, kSeesNothing);
        fill(m, total, 0);
      });
      when_needed(m, at, false, [&](bool is_masked) {
        const Value scores = scores_of(m, inputs(blocks), pattern_, is_masked).masked;
        const Value old_max = m.load(row_max);
        const Value new_max = m.arith("maximumf", old_max, m.reduce_rows("maximumf", scores));
        const Value weights = m.math("exp", m.arith("subf", scores, new_max));
        const Value decay = m.math("exp", m.arith("subf", old_max, new_max));
        const auto update = [&](const Value& sum, const Value& term) {
          m.store(sum, m.arith("addf", m.arith("mulf", m.load(sum), decay), term));
        };
        const Value value = m.load(blocks[kValue]);
        m.store(row_max, new_max);
        update(total, m.reduce_rows("add", weights));
        update(context, m.product(value, 0, m.narrowed(weights, value.type.element), 0));
      });
      m.when(m.equal(at[3], m.integer(key_blocks_ - 1)), [&] {
        // A maximum's own weight is 1, so this changes only the total of a query that sees nothing.
        const Value sum = m.load(total);
        const Value divisor = m.arith("maximumf", sum, m.splat(0.5, sum.type));
        m.store(own[0], m.transposed(m.arith("divf", m.load(context), divisor)));
        m.store(own[1], m.arith("addf", m.load(row_max), m.math("log", divisor)));
      });
    };
    const Tensors results = run(kernel, false);
    return {resized(resized(results[0], query_[1]), values_),
            resized(split_axis(results[1], kRow, {}), query_[1])};
  }

  Tensor query_gradient() const {
    MosaicKernel kernel = plan("attention_queries", false, 3);
    kernel.outputs = {kernel.inputs[kQuery]};
    kernel.scratch = {{features_, query_block_}};
    kernel.body = [&](Mosaic& m, const Values& at, const Values& blocks) {
      const Value& sum = blocks.back();
      m.when(m.equal(at[3], m.integer(0)), [&] { fill(m, sum, 0); });
      when_needed(m, at, false, [&](bool is_masked) {
        const Value d_scores = score_grads(m, inputs(blocks), pattern_, is_masked).scores;
        add_to(m, sum, m.product(m.load(blocks[kKey]), 0, d_scores, 0));
      });
      m.when(m.equal(at[3], m.integer(key_blocks_ - 1)),
             [&] { m.store(blocks[arrays_.size()], m.transposed(m.load(sum))); });
    };
    return trimmed(run(kernel, false)[0], query_);
  }

  Tensors key_gradients() const {
    MosaicKernel kernel = plan("attention_keys", true, 4);
    kernel.outputs = {kernel.inputs[kKey], kernel.inputs[kValue]};
    kernel.scratch = {{key_block_, features_}, {key_block_, arrays_[kValue].shape().back().size}};
    kernel.body = [&](Mosaic& m, const Values& at, const Values& blocks) {
      const auto own = blocks.begin() + std::ssize(arrays_);
      const Value step = flat_index(m, {at[3], at[4]}, {query_blocks_});
      m.when(m.equal(step, m.integer(0)), [&] {
        for (const int i : {2, 3}) fill(m, own[i], 0);
      });
      when_needed(m, at, true, [&](bool is_masked) {
        const ScoreGrads found = score_grads(m, inputs(blocks), pattern_, is_masked);
        add_to(m, own[2], m.product(found.scores, 1, m.load(blocks[kQuery]), 0));
        add_to(m, own[3], m.product(found.probs, 1, m.load(blocks[kCotangent]), 0));
      });
      m.when(m.equal(step, m.integer(group_ * query_blocks_ - 1)), [&] {
        for (const int i : {0, 1}) m.store(own[i], m.load(own[2 + i]));
      });
    };
    const Tensors results = run(kernel, true);
    return {trimmed(results[0], key_), trimmed(results[1], in_[2].shape())};
  }

 private:
  Values inputs(const Values& blocks) const {
    return {blocks.begin(), blocks.begin() + std::ssize(arrays_)};
  }

  bool is_of_keys(const Shape& shape) const { return shape.has(key_[1].axis); }

  Tensor padded(const Tensor& x) const {
    return resized(x, is_of_keys(x.shape()) ? key_[1].axis(key_blocks_ * key_block_)
                                            : query_[1].axis(query_blocks_ * query_block_));
  }

  // [batch, heads, tokens, features]
  Tensor matrices(const Tensor& x) const {
    return move_last(resized(padded(x), query_[3].axis(round_up(x.shape()[3].size, kLanes))),
                     {x.shape()[1].axis, query_[3].axis});
  }

  // [batch, perhaps heads, 1, tokens]
  Tensor rows(const Tensor& x) const {
    const Tensor whole = padded(x);
    const Dim tokens = whole.shape().dim((is_of_keys(x.shape()) ? key_ : query_)[1].axis);
    return broadcast_to(whole, whole.shape().without({tokens.axis}) + Shape{kRow(1), tokens});
  }

  static Tensor trimmed(const Tensor& x, const Shape& shape) {
    return resized(resized(x, shape[1]), shape[3]);
  }

  // `sizes` are those of all but the first index.
  static Value flat_index(Mosaic& m, const Values& indices, const Sizes& sizes) {
    Value flat = indices[0];
    for (size_t i = 0; i < sizes.size(); ++i)
      flat = m.arith("addi", m.arith("muli", flat, m.integer(sizes[i])), indices[i + 1]);
    return flat;
  }

  // A grid is (batch, head, query block, key block), or `by_keys` it is
  // (batch, key head, key block, head in its group, query block).
  // The table has twice the block to fetch, plus 1 if the step's own block needs no mask.
  Value table_entry(Mosaic& m, const Values& at, bool by_keys) const {
    const Sizes blocks =
        by_keys ? Sizes{key_blocks_, query_blocks_} : Sizes{query_blocks_, key_blocks_};
    return m.look_up(at.back(), flat_index(m, {at[0], at[2], at[at.size() - 2]}, blocks));
  }

  Point point(Mosaic& m, const Values& at, bool by_keys) const {
    const Value entry = table_entry(m, at, by_keys);
    const Value fetched = m.arith("divsi", entry, m.integer(2));
    if (by_keys) return {at[0], flat_index(m, {at[1], at[3]}, {group_}), at[1], fetched, at[2]};
    return {at[0], at[1], m.arith("divsi", at[1], m.integer(group_)), at[2], fetched};
  }

  // A step works only if the block that it fetched is its own.
  void when_needed(Mosaic& m, const Values& at, bool by_keys,
                   const std::function<void(bool is_masked)>& work) const {
    const Value entry = table_entry(m, at, by_keys);
    for (const bool is_masked : {true, false}) {
      const Value own = flat_index(m, {at[at.size() - 2], m.integer(is_masked ? 0 : 1)}, {2});
      m.when(m.equal(entry, own), [&] { work(is_masked); });
    }
  }

  MosaicKernel::Window window(const TensorType& array, bool by_keys) const {
    const bool of_keys = is_of_keys(array.shape);
    const bool is_row = array.shape.has(kRow);
    const int64_t tokens = of_keys ? key_block_ : query_block_;
    Sizes block(array.shape.rank() - 2, 1);
    block.insert(block.end(), {is_row ? 1 : tokens, is_row ? tokens : array.shape.back().size});
    return {array, block, [=, this](Mosaic& m, const Values& at) {
              const Point here = point(m, at, by_keys);
              Values index = {here.batch};
              if (array.shape.rank() == 4) index.push_back(of_keys ? here.key_head : here.head);
              const Value& along = of_keys ? here.keys : here.queries;
              const Value zero = m.integer(0);
              index.insert(index.end(), {is_row ? zero : along, is_row ? along : zero});
              return index;
            }};
  }

  MosaicKernel plan(const char* name, bool by_keys, int64_t products) const {
    const int64_t batch = query_[0].size;
    MosaicKernel kernel = {
        .name = name,
        .grid = by_keys ? Sizes{batch, key_[2].size, key_blocks_, group_, query_blocks_}
                        : Sizes{batch, query_[2].size, query_blocks_, key_blocks_},
        .parallel_axes = 3,
        .table_size = is_needed_.shape().elements(),
        .is_exact = is_exact_,
        .flops = products * query_.elements() * key_[1].size};
    for (const Tensor& array : arrays_) kernel.inputs.push_back(window(array.type(), by_keys));
    return kernel;
  }

  Tensors run(const MosaicKernel& kernel, bool by_keys) const {
    const Axes order = {query_[0].axis, by_keys ? kKeyBlocks : kQueryBlocks,
                        by_keys ? kQueryBlocks : kKeyBlocks};
    Tensors operands = arrays_;
    operands.insert(
        operands.begin(),
        merge_axes(2 * blocks_to_fetch(is_needed_, order[2]) + is_unmasked_, order, kRow));
    return emit(kernel.call(), operands);
  }

  const Tensors& in_;
  AttentionPattern pattern_;
  Shape query_;
  Shape key_;
  int64_t query_block_;
  int64_t key_block_;
  int64_t query_blocks_;
  int64_t key_blocks_;
  int64_t features_;
  Dim values_;
  int64_t group_;
  bool is_exact_;
  Tensor is_needed_;
  Tensor is_unmasked_;
  Tensors arrays_;  // By Block.
};

}  // namespace

// Equal blocks of whole lanes. Wide features leave room in the vector memory for fewer tokens.
int64_t mosaic_block_size(const TensorType& type, int64_t wanted) {
  const int64_t length = type.shape[1].size;
  const int64_t widths = ceil_div(type.shape[3].size, kLanes) * size_of(type.dtype) / 2;
  const int64_t most = std::max(kLanes, wanted / widths / kLanes * kLanes);
  return round_up(ceil_div(length, ceil_div(length, most)), kLanes);
}

bool suits_mosaic(const AttentionTypes& types, const AttentionMethod& method) {
  constexpr int64_t kMaxTable = int64_t{1} << 17;  // Half of the scalar memory.
  const Shape& query = types.query.shape;
  const int64_t table =
      query[0].size * ceil_div(query[1].size, mosaic_block_size(types.query, method.query_block)) *
      ceil_div(types.key.shape[1].size, mosaic_block_size(types.key, method.key_block));
  return query[1].size >= kLanes && query[3].size <= 8 * kLanes && table <= kMaxTable;
}

Tensors mosaic_attention(const Tensors& operands, const AttentionMethod& method,
                         const AttentionPattern& pattern) {
  const FlashAttention attention(operands, method, pattern);
  if (!is_attention_gradient(operands)) return attention.forward();
  const Tensors keys = attention.key_gradients();
  return {attention.query_gradient(), keys[0], keys[1]};
}

}  // namespace weft::xla
