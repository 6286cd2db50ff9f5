#include "weft/backend/xla/attention_check.h"

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/graph/node.h"
#include "weft/graph/ops.h"

namespace weft::xla {
namespace {

// Enough for several blocks, of which some are skipped.
constexpr int64_t kLongest = 3072;

// Row r has up to 1 + 2r documents, which end within blocks. All rows but the first end in padding.
// The queries are the last of the keys' tokens.
Tensors packed_places(const Shape& query, const Shape& key, int64_t max_documents) {
  std::vector<double> segments;
  std::vector<double> positions;
  const int64_t length = key[1].size;
  for (int64_t row = 0; row < key[0].size; ++row) {
    const int64_t documents = std::min(1 + 2 * row, max_documents > 0 ? max_documents : length);
    const int64_t size = std::max<int64_t>(1, (length - row * (length / 7)) / documents);
    for (int64_t token = 0; token < length; ++token) {
      const int64_t document = token / size;
      segments.push_back(document < documents ? static_cast<double>(document + 1) : 0);
      positions.push_back(static_cast<double>(token % size));
    }
  }
  const TensorType type = {DType::kInt32, {key[0], key[1]}};
  const Tensors of_keys = {constant(type, segments), constant(type, positions)};
  const auto of_queries = [&](const Tensor& x) {
    return rename(slice(x, key[1].axis(query[1].size), static_cast<double>(length - query[1].size)),
                  key[1].axis, query[1].axis);
  };
  return {of_queries(of_keys[0]), of_queries(of_keys[1]), of_keys[0], of_keys[1]};
}

// The largest difference, over the largest expected magnitude. A NaN gives a NaN.
double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  double difference = 0;
  double magnitude = 1e-3;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(actual[i] - expected[i])) return NAN;
    difference = std::max<double>(difference, std::abs(actual[i] - expected[i]));
    magnitude = std::max<double>(magnitude, std::abs(expected[i]));
  }
  return difference / magnitude;
}

}  // namespace

Program attention_trial(const AttentionTypes& types, int64_t max_documents) {
  const Shape& query = types.query.shape;
  const Shape& key = types.key.shape;
  const Dim rows = query[0].axis(3);
  const Dim key_heads = key[2].axis(std::min<int64_t>(key[2].size, 2));
  const Shape keys = {rows, key[1].axis(std::min(key[1].size, kLongest)), key_heads, key[3]};
  const Shape queries = {rows, query[1].axis(std::min(query[1].size, keys[1].size)),
                         query[2].axis(query[2].size / key[2].size * key_heads.size), query[3]};
  const auto drawn = [&](uint64_t seed, const Shape& shape, double scale) {
    return convert((random_uniform(random_key(seed), shape) * 2 - 1) * scale, types.query.dtype);
  };
  const Shape values =
      types.value_features == 0 ? Shape{key[3]} : Shape{key[3].axis(types.value_features)};
  // Scores have a deviation of 2, so that a few keys matter and a wrong mask shows.
  Tensors operands = {drawn(1, queries, 6 / std::sqrt(query[3].size)), drawn(2, keys, 1),
                      drawn(3, keys.replaced(key[3].axis, values), 1)};
  for (const Tensor& places : packed_places(queries, keys, max_documents))
    operands.push_back(places);
  const Tensors forward = emit(op::Attention{{}, {}, types.pattern}, operands);
  operands.insert(operands.end(), {forward[0], forward[1], drawn(4, forward[0].shape(), 1)});
  const Tensors gradients = emit(op::AttentionGrad{{}, {}, types.pattern}, operands);
  return Program({{"result", widened(forward[0])},
                  {"log-sum-exp", select(operands[3], forward[1], 0)},
                  {"query gradient", widened(gradients[0])},
                  {"key gradient", widened(gradients[1])},
                  {"value gradient", widened(gradients[2])}});
}

void check_attention(Backend& kernel, Backend& oracle, const AttentionTypes& types,
                     int64_t max_documents) {
  constexpr double kTolerance = 8 * 0x1p-8;  // Eight roundings to bfloat16.
  constexpr const char* kRemedy =
      "Set attention=dot_product for the plain form, and please report this";
  const Program program = attention_trial(types, max_documents);
  Buffers expected;
  oracle.run_once(program, expected);
  try {
    Buffers actual;
    kernel.run_once(program, actual);
    for (const std::string& name : program.output_names()) {
      const double error =
          relative_error(actual.at(name)->values<float>(), expected.at(name)->values<float>());
      if (!(error <= kTolerance)) fail("its {} is off by {:.2g} of the largest value", name, error);
    }
  } catch (const Error& error) {
    fail("the fused attention kernel failed its check on {}: {}. {}", kernel.description(),
         error.what(), kRemedy);
  }
}

}  // namespace weft::xla
