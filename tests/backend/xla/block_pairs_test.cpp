// Plain attention that skips masked blocks, against the plain definition.
#include "weft/backend/xla/block_pairs.h"

#include <algorithm>
#include <numeric>

#include "support/bench.h"
#include "support/program_facts.h"
#include "weft/backend/xla/lower.h"
#include "weft/graph/node.h"

namespace weft::testing {
namespace {

constexpr Axis kSkipRows{"rows"};
constexpr Axis kSkipKeys{"keys"};

// The one counted loop that a result needs, if any.
const Node* counted_loop_of(const Tensor& result) {
  const Node* found = nullptr;
  for_each_node({{}, {result}}, [&](const Node& node, int64_t /*times*/) {
    if (node.is<op::Scan>() && node.as<op::Scan>()->usual_steps) found = &node;
  });
  return found;
}

class SkippedBlocks : public ::testing::Test {
 protected:
  // Each row is its documents' lengths, and the rest is padding. Place i holds token order[i].
  SegmentsAndPositions places(const std::vector<std::vector<int>>& rows, Axis axis,
                              const std::vector<int>& order) {
    std::vector<int32_t> segments;
    std::vector<int32_t> positions;
    for (const std::vector<int>& row : rows) {
      for (int token : order) {
        int document = 0;
        while (document < std::ssize(row) && token >= row[document]) token -= row[document++];
        segments.push_back(document < std::ssize(row) ? document + 1 : 0);
        positions.push_back(token);
      }
    }
    const Shape shape = {kSkipRows(std::ssize(rows)), axis(std::ssize(order))};
    return {bench_.ints(shape, segments), bench_.ints(shape, positions)};
  }

  static std::vector<int> tokens(int first, int end) {
    std::vector<int> order(end - first);
    std::iota(order.begin(), order.end(), first);
    return order;
  }

  // Four query heads share two key heads, and values are narrower than keys.
  Tensors operands_at(const SegmentsAndPositions& queries, const SegmentsAndPositions& keys) {
    const Shape of_keys = keys.segments.shape() + Shape{kC(2)};
    return {bench_.uniform(queries.segments.shape() + Shape{kB(4), kD(8)}, -2, 2),
            bench_.uniform(of_keys + Shape{kD(8)}),
            bench_.uniform(of_keys + Shape{kD(5)}),
            queries.segments,
            queries.positions,
            keys.segments,
            keys.positions};
  }

  // Compares both passes with the plain definition, and gives the steps that each one runs.
  double steps_of(const SegmentsAndPositions& queries, const SegmentsAndPositions& keys) {
    Tensors operands = operands_at(queries, keys);
    const Tensors forward = emit(op::Attention{.pattern = pattern_}, operands);
    const double steps = compare(xla::skipping_attention(operands, pattern_, blocks_), forward);
    for (const Tensor& result : forward)
      operands.push_back(bench_.floats(result.shape(), plain(result)));
    for (const Tensor& result : forward) operands.push_back(bench_.uniform(result.shape()));
    EXPECT_EQ(compare(xla::skipping_attention(operands, pattern_, blocks_),
                      emit(op::AttentionGrad{.pattern = pattern_}, operands)),
              steps);
    return steps;
  }

  double steps_of(const std::vector<std::vector<int>>& rows, int length) {
    return steps_of(places(rows, kA, tokens(0, length)),
                    places(rows, kSkipKeys, tokens(0, length)));
  }

  Bench bench_;
  AttentionPattern pattern_;
  xla::AttentionBlocks blocks_ = {1, 8, 8};
  double usual_steps_ = 0;

 private:
  Values plain(const Tensor& x) const { return bench_.run_all({x}, {.plain = true})[0]; }

  double compare(Tensors found, const Tensors& expected) {
    const Node& loop = *counted_loop_of(found[0]);
    usual_steps_ = *loop.as<op::Scan>()->usual_steps;
    for (size_t i = 0; i < found.size(); ++i)
      found[i] = broadcast_to(found[i], expected[i].shape());
    found.push_back(loop.inputs[0]);
    // Or kSeesNothing would set the scale of the errors.
    const auto finite = [](Values values) {
      std::ranges::replace(values, kSeesNothing, -9.0F);
      return values;
    };
    const std::vector<Values> values = bench_.run_all(found);
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_LT(relative_error(finite(values[i]), finite(plain(expected[i]))), 64 * 0x1p-23)
          << "result " << i << " of " << expected.size();
    }
    return values.back()[0];
  }
};

TEST_F(SkippedBlocks, OneDocumentTakesTheUsualSteps) {
  for (const auto& [pattern, pairs] :
       {std::pair(AttentionPattern{.soft_cap = 2}, 1 + 2 + 3 + 4 + 5),
        {{.window = 9}, 1 + 2 + 2 + 2 + 2},
        {{.window = 10}, 1 + 2 + 3 + 3 + 3},
        {{.chunk = 16}, 1 + 2 + 1 + 2 + 1}}) {
    pattern_ = pattern;
    EXPECT_EQ(steps_of({{37}, {37}}, 37), 2 * pairs);
    EXPECT_EQ(usual_steps_, 2 * pairs);
  }
}

TEST_F(SkippedBlocks, PackedRowsSkipOtherDocumentsAndPadding) {
  const std::vector<std::vector<int>> rows = {{16, 16}, {8, 4}, {}};
  EXPECT_EQ(steps_of(rows, 32), (3 + 3) + (1 + 1));
  blocks_.rows = 2;
  EXPECT_EQ(steps_of(rows, 32), 3 + 3);
}

// Context parallelism gives the first of two devices a row's first and last quarters.
TEST_F(SkippedBlocks, ReorderedTokensNeedKeysWithGaps) {
  std::vector<int> order = tokens(0, 32);
  std::rotate(order.begin() + 8, order.begin() + 24, order.end());
  EXPECT_EQ(steps_of(places({{32}}, kA, {order.begin(), order.begin() + 16}),
                     places({{32}}, kSkipKeys, order)),
            1 + 4);
  EXPECT_EQ(usual_steps_, 1 + 4);
}

TEST_F(SkippedBlocks, TokensMayBeInAnyOrder) {
  for (int trial = 0; trial < 6; ++trial) {
    pattern_ = {.window = bench_.between(0, 6), .chunk = bench_.between(0, 1) * 7};
    blocks_ = {bench_.between(1, 3), bench_.between(1, 4), bench_.between(1, 4)};
    const auto scattered = [&](Dim length) {
      return SegmentsAndPositions{bench_.indices({kSkipRows(3), length}, 0, 2),
                                  bench_.indices({kSkipRows(3), length}, 0, 20)};
    };
    EXPECT_GT(steps_of(scattered(kA(13)), scattered(kSkipKeys(17))), 0);
  }
}

TEST_F(SkippedBlocks, ADecodedTokensBitsDoNotDependOnItsBatch) {
  blocks_ = {2, 1, 8};
  pattern_ = {.window = 12};
  const Shape queries = {kSkipRows(2), kA(1)};
  Tensors operands = operands_at({bench_.ints(queries, {1, 1}), bench_.ints(queries, {0, 0})},
                                 places({{48}, {48}}, kSkipKeys, tokens(0, 48)));
  const auto first_row_beside = [&](int32_t position, int steps) {
    operands[4] = bench_.ints(queries, {25, position});
    const Tensor context = xla::skipping_attention(operands, pattern_, blocks_)[0];
    const std::vector<Values> values =
        bench_.run_all({pick(context, kSkipRows, 0), counted_loop_of(context)->inputs[0]});
    EXPECT_EQ(values[1][0], steps);
    return values[0];
  };
  const Values alone = first_row_beside(25, 3);
  EXPECT_EQ(first_row_beside(3, 4), alone);
  EXPECT_EQ(first_row_beside(47, 5), alone);
}

TEST(SkippableBlocks, SuitAGpuAndBoundTheScores) {
  const auto operands = [](int64_t rows, int64_t queries, int64_t keys, int64_t heads) {
    const Shape query = {kSkipRows(rows), kA(queries)};
    const Shape key = {kSkipRows(rows), kSkipKeys(keys)};
    const Tensor keys_and_values = zeros({DType::kBFloat16, key + Shape{kC(1), kD(128)}});
    const Tensor of_queries = zeros({DType::kInt32, query});
    const Tensor of_keys = zeros({DType::kInt32, key});
    return Tensors{zeros({DType::kBFloat16, query + Shape{kB(heads), kD(128)}}),
                   keys_and_values,
                   keys_and_values,
                   of_queries,
                   of_queries,
                   of_keys,
                   of_keys};
  };
  const auto blocks_of = [](const Tensors& in) {
    return xla::skippable_blocks(in[0].shape(), in[1].shape(), {}).value();
  };
  EXPECT_EQ(counted_loop_of(xla::blocked_attention(operands(64, 1000, 1000, 64))[0]), nullptr);
  for (const Tensors& in : {operands(1, 8192, 8192, 16), operands(64, 1024, 1024, 8),
                            operands(1, 32768, 131072, 32), operands(4, 5000, 5000, 1024)}) {
    const xla::AttentionBlocks blocks = blocks_of(in);
    const int64_t scores = blocks.rows * in[0].shape()[2].size * blocks.queries * blocks.keys;
    EXPECT_GE(scores, 1 << 24);
    EXPECT_LE(scores, xla::kMaxScores);
    const op::Scan& loop = *counted_loop_of(xla::blocked_attention(in)[0])->as<op::Scan>();
    EXPECT_LE(*loop.usual_steps, 0.75 * static_cast<double>(loop.steps.size));
  }
  EXPECT_EQ(blocks_of(operands(1, 256, 8192, 32)).keys, blocks_of(operands(64, 1, 8192, 32)).keys);
}

}  // namespace
}  // namespace weft::testing
