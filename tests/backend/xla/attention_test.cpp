// The TPU's attention kernel, run by a model of it, against the plain definition; and the check
// that a kernel gets on the chip.
#include "support/doctored.h"
#include "support/errors.h"
#include "support/mosaic_interpreter.h"
#include "weft/backend/xla/attention_check.h"
#include "weft/graph/composites.h"
#include "weft/graph/plain.h"

namespace weft::testing {
namespace {

constexpr Axis kRows{"rows"};
constexpr Axis kKeys{"keys"};

using Model =
    std::function<std::vector<Values>(const Node& kernel, const std::vector<Values>& operands)>;

class KernelModels : public ::testing::Test {
 protected:
  // Each row is its documents' lengths; the rest is padding.
  SegmentsAndPositions packed(const std::vector<std::vector<int>>& rows, Dim length) {
    std::vector<int32_t> segments(rows.size() * length.size);
    std::vector<int32_t> positions(segments.size());
    for (size_t row = 0; row < rows.size(); ++row) {
      size_t at = row * length.size;
      for (int document = 0; document < std::ssize(rows[row]); ++document) {
        for (int position = 0; position < rows[row][document]; ++position, ++at) {
          segments[at] = document + 1;
          positions[at] = position;
        }
      }
    }
    const Shape shape = {kRows(std::ssize(rows)), length};
    return {bench_.ints(shape, segments), bench_.ints(shape, positions)};
  }

  // Runs the forward and the backward form on four query heads and two key heads.
  void expect_plain_results(const SegmentsAndPositions& queries, const SegmentsAndPositions& keys,
                            const std::function<Tensors(const Tensors&)>& lowered,
                            const Model& model) {
    const Shape query = queries.segments.shape() + Shape{kB(4), kD(8)};
    const Shape key = keys.segments.shape() + Shape{kC(2), kD(8)};
    Tensors operands = {bench_.uniform(query, -2, 2),
                        bench_.uniform(key),
                        bench_.uniform(key.replaced(kD, {kD(value_features_)})),
                        queries.segments,
                        queries.positions,
                        keys.segments,
                        keys.positions};
    const Tensors forward = emit(op::Attention{{}, {}, pattern_}, operands);
    expect_equal(lowered(operands), forward, model);
    operands.insert(operands.end(), {forward[0], forward[1], bench_.uniform(forward[0].shape())});
    if (pulls_logsumexps_) operands.push_back(bench_.uniform(forward[1].shape()));
    expect_equal(lowered(operands), emit(op::AttentionGrad{{}, {}, pattern_}, operands), model);
  }

  void expect_mosaic(const SegmentsAndPositions& queries, const SegmentsAndPositions& keys,
                     int64_t query_block = 128) {
    const auto lowered = [&](const Tensors& operands) {
      return xla::mosaic_attention(operands, {.query_block = query_block, .key_block = 128},
                                   pattern_);
    };
    expect_plain_results(
        queries, keys, lowered, [&](const Node& kernel, const std::vector<Values>& operands) {
          std::vector<Shape> shapes;
          for (const Tensor& operand : kernel.inputs) shapes.push_back(operand.shape());
          const KernelRun run = interpret_mosaic(*kernel.as<op::Kernel>(), shapes, operands);
          products_ += run.products;
          return run.results;
        });
  }

  static SegmentsAndPositions as_keys(const SegmentsAndPositions& places) {
    return {rename(places.segments, kA, kKeys), rename(places.positions, kA, kKeys)};
  }

  const WithBackend cpu_{""};
  Bench bench_;
  int64_t products_ = 0;
  AttentionPattern pattern_;
  int64_t value_features_ = 8;
  bool pulls_logsumexps_ = false;

 private:
  void expect_equal(const Tensors& lowered, const Tensors& plain, const Model& model) {
    const Tensors outputs = replay(lowered, {}, [&](const Node& node, const Tensors& inputs) {
      if (!node.is<op::Kernel>()) return emit(node.op, inputs);
      const std::vector<Values> values = model(node, bench_.run_all(inputs));
      Tensors results;
      for (size_t i = 0; i < values.size(); ++i)
        results.push_back(bench_.floats(node.types[i].shape, values[i]));
      return results;
    });
    for (size_t i = 0; i < plain.size(); ++i) {
      // Or kSeesNothing would set the scale of the errors.
      const auto finite = [&](const Tensor& x) {
        return select(less(x, kSeesNothing / 2), -9, broadcast_to(x, plain[i].shape()));
      };
      const Values expected =
          bench_.run_all({broadcast_to(finite(plain[i]), plain[i].shape())}, {.plain = true})[0];
      EXPECT_LT(
          relative_error(bench_.run(broadcast_to(finite(outputs[i]), plain[i].shape())), expected),
          64 * 0x1p-23)
          << "result " << i << " of " << plain.size();
    }
  }
};

TEST_F(KernelModels, MosaicOnPackedRowsSkipsMaskedBlocks) {
  const SegmentsAndPositions places = packed({{300}, {128, 100}}, kA(300));
  expect_mosaic(places, as_keys(places));
  // Of each row's 9 pairs of blocks, the first needs 6 and the second 2, and a block of padding
  // takes one. Each head has 2 matmuls forward, 3 for the queries, and 4 for the keys and values.
  EXPECT_EQ(products_, (6 + 2 + 1) * 4 * (2 + 3 + 4));
}

TEST_F(KernelModels, MosaicSkipsBlocksBeyondAWindow) {
  pattern_ = {.window = 100, .soft_cap = 2};
  value_features_ = 130;
  const SegmentsAndPositions places = packed({{512}}, kA(512));
  expect_mosaic(places, as_keys(places));
  EXPECT_EQ(products_, (1 + 2 + 2 + 2) * 4 * (2 + 3 + 4));
}

TEST_F(KernelModels, MosaicWithChunksAndSinks) {
  pattern_ = {.chunk = 150};
  pulls_logsumexps_ = true;
  const SegmentsAndPositions places = packed({{50, 330}}, kA(384));
  expect_mosaic(places, as_keys(places));
}

TEST_F(KernelModels, MosaicOnTokensInAnyOrder) {
  const auto scattered = [&](Dim length) {
    return SegmentsAndPositions{bench_.indices({kRows(1), length}, 0, 2),
                                bench_.indices({kRows(1), length}, 0, 50)};
  };
  expect_mosaic(scattered(kA(200)), scattered(kKeys(260)), 256);
}

// As context parallelism deals them out: early, late, and middle.
TEST_F(KernelModels, MosaicOnKeysThatAreNeededWithGaps) {
  const SegmentsAndPositions row = packed({{384}}, kA(384));
  const Tensor index = iota(kKeys(384));
  const Tensor order =
      select(less(index, 128), index, select(less(index, 256), index + 128, index - 128));
  const auto of_keys = [&](const Tensor& x) { return move_last(take(x, kA, order), {kKeys}); };
  expect_mosaic({slice(row.segments, kA(128), 128), slice(row.positions, kA(128), 128)},
                {of_keys(row.segments), of_keys(row.positions)});
}

TEST(AttentionCheck, StopsAWrongKernelAndNamesTheKey) {
  const auto outcome = [](bool is_backward, int operand, int instead) {
    Doctored kernel([&](const Node& node, Tensors inputs) {
      if (is_backward ? node.is<op::AttentionGrad>() : node.is<op::Attention>())
        inputs[operand] = inputs[instead];
      return emit(node.op, inputs);
    });
    const xla::AttentionTypes types = {{DType::kFloat32, {kRows(9), kA(500), kB(16), kD(32)}},
                                       {DType::kFloat32, {kRows(9), kKeys(500), kC(8), kD(32)}},
                                       32};
    return error_of(
        [&] { xla::check_attention(kernel, *make_cpu_backend(), types, {.max_documents = 32}); });
  };
  EXPECT_EQ(outcome(false, 0, 0), "no error");
  EXPECT_THAT(outcome(false, 6, 5), mentions("faulty chip", "is off by", "attention=dot_product"));
  EXPECT_THAT(outcome(true, 7, 9), mentions("gradient is off by", "attention=dot_product"));
}

// Rounding alone must stay well inside the check's tolerance, or it would stop sound runs.
TEST(AttentionCheck, PassesTwoSoundFormsInBFloat16) {
  SKIP_WITHOUT_PLUGIN("cpu");
  const WithBackend xla("backend=xla hardware=cpu");
  Doctored dense(
      [](const Node& node, const Tensors& inputs) { return plain_definition(node.op, inputs); });
  const xla::AttentionTypes types = {{DType::kBFloat16, {kRows(1), kA(700), kB(8), kD(128)}},
                                     {DType::kBFloat16, {kRows(1), kKeys(700), kC(2), kD(128)}},
                                     128};
  EXPECT_EQ(error_of([&] { xla::check_attention(dense, *test_backend(), types, {}); }), "no error");
}

}  // namespace
}  // namespace weft::testing
