// Picks the form in which cuDNN does an attention.
#include "weft/backend/xla/cudnn/attention.h"

#include <fmt/format.h>

#include "weft/backend/xla/cudnn/call.h"
#include "weft/backend/xla/cudnn/forms.h"
#include "weft/graph/ops.h"

namespace weft::xla {
namespace {

// Of the gradient's kernels.
int64_t most_features(double compute_capability) {
  return compute_capability >= 9 && compute_capability < 10 ? 256 : 128;
}

std::vector<SizeClass> classes_of(const AttentionTypes& types, const AttentionMethod& method) {
  return size_classes(types.split.row > 0 ? types.split.run : types.query.shape[1].size,
                      types.pattern, method.max_documents,
                      sequences_for_row(types.query.shape, types.value_features, method));
}

// Whether cuDNN can index what the calls have: a padded workspace's elements with an int32, and the
// sequences with one axis of a grid.
bool is_countable(const AttentionTypes& types, const AttentionMethod& method) {
  constexpr int64_t kMostSequences = 65535;
  const Shape& query = types.query.shape;
  const int64_t length = query[1].size;
  const int64_t runs = types.split.row > 0 ? length / types.split.run : 1;
  // A window that reaches into an earlier run takes room for two.
  int64_t room = types.split.row > 0 && types.pattern.window > 0 ? 2 : 1;
  int64_t sequences = 1;
  int64_t padding = 0;
  for (const SizeClass& size : classes_of(types, method)) {
    room = std::max(room, size.each);
    sequences = std::max(sequences, size.parts * size.each);
    padding = runs * (size.parts - 1);
  }
  const int64_t features = cudnn_features(types.key.shape[3].size, types.value_features);
  const int64_t elements = query[0].size * (length + padding) * query[2].size * features;
  return query[0].size * runs * sequences <= kMostSequences &&
         elements * room <= method.max_elements + 1;
}

// A score's gradient has the term dO . O - g, where g is the logsumexp's cotangent. cuDNN knows
// only dO . O, so O is moved along dO until that is the whole term.
Tensor shifted_context(const Tensor& context, const Tensor& cotangent, const Tensor& d_logsumexp) {
  const Tensor squares = sum(widened(cotangent) * cotangent, {context.shape()[3].axis});
  const Tensor step = select(less(0x1p-120, squares), d_logsumexp / squares, 0);
  return broadcast_to(convert(context - cotangent * step, context.dtype()), context.shape());
}

AttentionTypes types_of(const AttentionOperands& in, const AttentionPattern& pattern,
                        const RowSplit& split) {
  return {in.query.type(), in.key.type(), in.value.shape()[3].size, pattern, split};
}

// Halves the rows, and then the key heads, until each part is small enough.
Tensors attend_in_parts(const AttentionOperands& in, const AttentionPattern& pattern,
                        const RowSplit& split, const AttentionMethod& method, CudnnForm form) {
  if (is_countable(types_of(in, pattern, split), method))
    return form == CudnnForm::kRuns ? attend_by_runs(in, pattern, split, method)
                                    : attend_by_documents(in, pattern, method);
  const bool by_rows = in.batch().size > 1;
  const Dim of_keys = in.key.shape()[by_rows ? 0 : 2];
  const Dim of_queries = in.query.shape()[by_rows ? 0 : 2];
  std::vector<Tensors> halves;
  for (const int half : {0, 1}) {
    const auto part = [&](Dim whole) {
      const int64_t first = whole.size / of_keys.size * (of_keys.size / 2);
      return [=](const Tensor& x) {
        return x.shape().has(whole.axis) ? cut(x, whole.axis, {first, whole.size - first})[half]
                                         : x;
      };
    };
    halves.push_back(
        attend_in_parts(in.changed(part(of_queries), part(of_keys)), pattern, split, method, form));
  }
  Tensors results;
  for (size_t i = 0; i < halves[0].size(); ++i)
    results.push_back(concatenate({halves[0][i], halves[1][i]},
                                  (in.is_gradient() && i > 0 ? of_keys : of_queries).axis));
  return results;
}

}  // namespace

std::string cudnn_obstacle(const AttentionTypes& types, const AttentionMethod& method) {
  if (types.query.dtype != DType::kBFloat16) return "it needs dtype=bfloat16";
  const int64_t of_keys = types.key.shape[3].size;
  const int64_t most = most_features(method.compute_capability);
  if (cudnn_features(of_keys, types.value_features) <= most ||
      (has_mla_widths(of_keys, types.value_features) && method.compute_capability >= 10 &&
       method.compute_capability < 11))
    return "";
  return fmt::format("on this GPU it takes heads of at most {} features, and these have {}", most,
                     std::max(of_keys, types.value_features));
}

bool cudnn_takes_documents(int64_t key_features, int64_t value_features,
                           double compute_capability) {
  return compute_capability >= 9 &&
         cudnn_features(key_features, value_features) <= most_features(compute_capability);
}

CudnnForm cudnn_form(const AttentionTypes& types, const AttentionMethod& method) {
  constexpr int64_t kShortestRun = 8;
  constexpr int64_t kMostRuns = 16;  // Of a device's queries.
  const Shape& query = types.query.shape;
  const Shape& key = types.key.shape;
  const auto [row, run] = types.split;
  const bool is_in_order = row == 0 ? query[1].size == key[1].size && query[1].size >= kShortestRun
                                    : run >= std::max(kShortestRun, types.pattern.window) &&
                                          query[1].size % run == 0 && key[1].size % run == 0 &&
                                          query[1].size <= kMostRuns * run;
  AttentionTypes least = types;  // That attend_in_parts() can cut.
  least.query.shape = {query[0].axis(1), query[1], query[2].axis(query[2].size / key[2].size),
                       query[3]};
  const bool suits_own_masks =
      is_in_order && types.pattern.soft_cap == 0 && method.max_documents > 0 &&
      (classes_of(types, method).empty() ||
       cudnn_takes_documents(key[3].size, types.value_features, method.compute_capability)) &&
      is_countable(least, method);
  return !suits_own_masks ? CudnnForm::kTiles : row > 0 ? CudnnForm::kRuns : CudnnForm::kDocuments;
}

AttentionMethod with_size_classes_of(const AttentionTypes& types, const AttentionTypes& smaller,
                                     AttentionMethod method) {
  const int64_t features = cudnn_features(types.key.shape[3].size, types.value_features);
  const Shape& query = smaller.query.shape;
  const int64_t sequences = sequences_for_row(types.query.shape, types.value_features, method);
  // One short of what would allow another, which leaves room for padding.
  method.max_elements = std::min(
      method.max_elements, (sequences + 1) * (query.elements() / query[3].size) * features - 2);
  return method;
}

Tensors cudnn_attention(const Tensors& operands, const AttentionPattern& pattern,
                        const RowSplit& split, const AttentionMethod& method) {
  const Tensors& x = operands;
  AttentionOperands in = {x[0], x[1], x[2], {x[3], x[4]}, {x[5], x[6]}};
  const CudnnForm form = cudnn_form(types_of(in, pattern, split), method);
  if (is_attention_gradient(x)) {
    in.context = pulls_logsumexps(x) ? shifted_context(x[7], x[9], x[10]) : x[7];
    // cuDNN subtracts it from masked scores too.
    in.logsumexp = select(less(x[8], kSeesNothing / 2), 0, x[8]);
    in.cotangent = x[9];
  }
  return form == CudnnForm::kTiles ? attend_by_tiles(in, pattern, split, method)
                                   : attend_in_parts(in, pattern, split, method, form);
}

}  // namespace weft::xla
