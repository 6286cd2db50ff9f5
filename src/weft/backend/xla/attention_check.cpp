#include "weft/backend/xla/attention_check.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "weft/backend/xla/cudnn/attention.h"
#include "weft/base/error.h"
#include "weft/graph/composites.h"
#include "weft/graph/node.h"
#include "weft/graph/ops.h"

namespace weft::xla {
namespace {

// Enough for several blocks, of which some are skipped.
constexpr int64_t kLongest = 3072;
constexpr int64_t kTrialRows = 3;

// Row r has up to 1 + 2r documents, or if `is_crowded`, all that it may after the first. They end
// within blocks, and get ever shorter. All rows but the first end in padding.
std::map<std::string, std::vector<int32_t>> packed_rows(int64_t length,
                                                        const AttentionMethod& method,
                                                        bool is_crowded) {
  const int64_t bound = method.max_documents > 0 ? method.max_documents : 32;
  std::vector<int32_t> segments(kTrialRows * length);
  std::vector<int32_t> positions(segments.size());
  for (int64_t row = 0; row < kTrialRows; ++row) {
    const int64_t documents = std::min(bound, !is_crowded ? 1 + 2 * row
                                              : row == 0  ? 4
                                                          : length / 4 + 1);
    const auto real = static_cast<double>(length - (method.has_padding ? row * (length / 7) : 0));
    int64_t start = 0;
    for (int32_t segment = 1; start < static_cast<int64_t>(real); ++segment) {
      const auto end = std::max(
          start + 1,
          static_cast<int64_t>(real * std::sqrt(segment / static_cast<double>(documents))));
      std::fill_n(&segments[row * length + start], end - start, segment);
      std::iota(&positions[row * length + start], &positions[row * length + end - 1] + 1, 0);
      start = end;
    }
  }
  return {{"segments", segments}, {"positions", positions}};
}

int64_t row_length(const AttentionTypes& trial) {
  return std::max(trial.split.row, trial.key.shape[1].size);
}

// The queries are the last of the keys' tokens. Of a split row's four runs, the queries have the
// first, the third and the last, and the keys lack the third and are out of order.
Tensors trial_places(const AttentionTypes& trial) {
  constexpr Axis kTokens{"tokens_of_row"};
  const Dim queries = trial.query.shape[1];
  const Dim keys = trial.key.shape[1];
  const int64_t length = row_length(trial);
  const auto places = [&](const char* name) {
    return input(name, {DType::kInt32, {trial.key.shape[0], kTokens(length)}});
  };
  const auto part = [&](const Tensor& row, Dim wanted, const std::vector<int>& runs) {
    if (trial.split.row == 0)
      return slice(rename(row, kTokens, wanted.axis), wanted,
                   static_cast<double>(length - wanted.size));
    const Tensors all = cut(row, kTokens, std::vector<int64_t>(4, length / 4));
    Tensors picked;
    for (const int run : runs) picked.push_back(all[run]);
    return rename(concatenate(picked, kTokens), kTokens, wanted.axis);
  };
  const SegmentsAndPositions row = {places("segments"), places("positions")};
  return {part(row.segments, queries, {0, 2, 3}), part(row.positions, queries, {0, 2, 3}),
          part(row.segments, keys, {0, 3, 1}), part(row.positions, keys, {0, 3, 1})};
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

AttentionTypes trial_types(const AttentionTypes& types, const AttentionMethod& method) {
  const Shape& query = types.query.shape;
  const Shape& key = types.key.shape;
  AttentionTypes trial = types;
  int64_t keys = std::min(key[1].size, kLongest);
  int64_t queries = std::min(query[1].size, keys);
  int64_t reach = keys / 4;
  const CudnnForm form = cudnn_form(types, method);
  if (types.split.row > 0) {
    const int64_t run = form == CudnnForm::kRuns ? std::min(types.split.run, kLongest / 3)
                                                 : std::clamp<int64_t>(keys / 3, 1, kLongest / 3);
    keys = queries = 3 * run;
    reach = run * 3 / 4;
    trial.split = {4 * run, form == CudnnForm::kRuns ? run : 1};
  }
  const Dim key_heads = key[2].axis(std::min<int64_t>(key[2].size, 2));
  const Dim heads = query[2].axis(query[2].size / key[2].size * key_heads.size);
  trial.query.shape = {query[0].axis(kTrialRows), query[1].axis(queries), heads, query[3]};
  trial.key.shape = {query[0].axis(kTrialRows), key[1].axis(keys), key_heads, key[3]};
  for (int64_t* bound : {&trial.pattern.window, &trial.pattern.chunk})
    *bound = std::min(*bound, std::max<int64_t>(reach, 2));
  trial.pattern.soft_cap = std::min(trial.pattern.soft_cap, 3.0F);
  // Where only its size gave an attention tiles, a row that counts as split gets them too.
  if (method.kernel == AttentionKernel::kCudnn && types.split.row == 0 &&
      cudnn_form(trial, method) != form) {
    AttentionTypes scattered = types;
    scattered.split = {key[1].size, 1};
    return trial_types(scattered, method);
  }
  return trial;
}

AttentionMethod trial_method(const AttentionTypes& types, const AttentionMethod& method) {
  return with_size_classes_of(types, trial_types(types, method), method);
}

Program attention_trial(const AttentionTypes& types, const AttentionMethod& method) {
  const AttentionTypes trial = trial_types(types, method);
  const Shape& keys = trial.key.shape;
  const auto drawn = [&](uint64_t seed, const Shape& shape, double scale) {
    return (random_uniform(random_key(seed), shape) * 2 - 1) * scale;
  };
  const auto narrow = [&](const Tensor& x) { return convert(x, trial.query.dtype); };
  const Dim values = keys[3].axis(trial.value_features);
  // Scores have a deviation of 2, so that a few keys matter and a wrong mask shows.
  Tensors operands = {narrow(drawn(1, trial.query.shape, 6 / std::sqrt(keys[3].size))),
                      narrow(drawn(2, keys, 1)),
                      narrow(drawn(3, keys.replaced(values.axis, {values}), 1))};
  for (const Tensor& places : trial_places(trial)) operands.push_back(places);
  const Tensors forward = emit(op::Attention{{}, {}, trial.pattern, trial.split}, operands);
  operands.insert(operands.end(),
                  {forward[0], forward[1], narrow(drawn(4, forward[0].shape(), 1))});
  if (trial.pulls_logsumexp) operands.push_back(drawn(5, forward[1].shape(), 2));
  const Tensors gradients = emit(op::AttentionGrad{{}, {}, trial.pattern, trial.split}, operands);
  return Program({{"result", widened(forward[0])},
                  {"log-sum-exp", select(less(forward[1], kSeesNothing / 2), 0, forward[1])},
                  {"query gradient", widened(gradients[0])},
                  {"key gradient", widened(gradients[1])},
                  {"value gradient", widened(gradients[2])}})
      .named("attention_check");
}

void check_attention(Backend& kernel, Backend& oracle, const AttentionTypes& types,
                     const AttentionMethod& method) {
  constexpr double kTolerance = 8 * 0x1p-8;  // Eight roundings to bfloat16.
  constexpr const char* kRemedy =
      "Set attention=dot_product for the plain form, and please report this";
  const Program program = attention_trial(types, method);
  const int64_t length = row_length(trial_types(types, method));
  // Each output, for the one packing and then for the other.
  const auto results_of = [&](Backend& backend) {
    const std::unique_ptr<Executable> executable = backend.compile(program);
    Buffers buffers;
    backend.allocate_missing(program, buffers);
    std::vector<std::pair<std::string, std::vector<float>>> results;
    for (const bool is_crowded : {false, true}) {
      for (const auto& [name, values] : packed_rows(length, method, is_crowded)) {
        for (int device = 0; device < std::ssize(backend.local_devices()); ++device)
          buffers.at(name)->assign(values, device);
      }
      executable->run(buffers);
      for (const std::string& name : program.output_names())
        results.emplace_back(name, buffers.at(name)->values<float>());
    }
    return results;
  };
  const auto expected = results_of(oracle);
  try {
    const auto actual = results_of(kernel);
    for (size_t i = 0; i < actual.size(); ++i) {
      const double error = relative_error(actual[i].second, expected[i].second);
      if (!(error <= kTolerance))
        fail("its {} is off by {:.2g} of the largest value", actual[i].first, error);
    }
  } catch (const Error& error) {
    fail("the fused attention kernel failed its check on {}: {}. {}", kernel.description(),
         error.what(), kRemedy);
  }
}

}  // namespace weft::xla
