// Context parallelism leaves a device runs of consecutive tokens. A run attends to itself as a
// short row does. It shares at most one document with an earlier run: the end of that one, and the
// start of this. The runs find each other by their tokens, so the keys may be gathered or passing
// in a ring.
#include "weft/backend/lowering.h"
#include "weft/backend/xla/cudnn/call.h"
#include "weft/backend/xla/cudnn/forms.h"
#include "weft/graph/ops.h"

namespace weft::xla {
namespace {

constexpr Axis kQueryRuns{"query_runs"};
constexpr Axis kKeyRuns{"key_runs"};

// Each run's first token.
SegmentsAndPositions first_tokens(const SegmentsAndPositions& places, Axis runs, int64_t run) {
  const Dim length = places.segments.shape()[1];
  const auto first = [&](const Tensor& x) {
    return pick(split_axis(x, length.axis, {runs(length.size / run), length.axis(run)}),
                length.axis, 0);
  };
  return {first(places.segments), first(places.positions)};
}

// The token before each query's run, or padding if the run's first query does not see it.
SegmentsAndPositions tokens_before_runs(const SegmentsAndPositions& queries,
                                        const AttentionPattern& pattern, int64_t run) {
  const Dim length = queries.segments.shape()[1];
  const auto [segments, positions] = first_tokens(queries, kQueryRuns, run);
  const auto by_token = [&](const Tensor& x) {
    return merge_axes(broadcast_to(x, x.shape() + Shape{length.axis(run)}),
                      {kQueryRuns, length.axis}, length.axis);
  };
  return {by_token(segments * less(earliest_visible(pattern, positions), positions)),
          by_token(maximum(positions - 1, 0))};
}

// Each run of queries against its own keys, where those are here.
Tensors attend_within_runs(const AttentionOperands& in, const AttentionPattern& pattern,
                           const RowSplit& split, AttentionMethod method) {
  const Axis batch = in.batch().axis;
  const Axis length = in.length().axis;
  const Axis key_length = in.key_length().axis;
  const SegmentsAndPositions queries = first_tokens(in.queries, kQueryRuns, split.run);
  const Tensor is_same = sees(queries, first_tokens(in.keys, kKeyRuns, split.run), {.window = 1});
  // For each of the runs `to`, the same run among the runs `from`, or zeros.
  const auto matched = [&](Axis from, Axis to) {
    const Tensor found = max(is_same * (iota(is_same.shape().dim(from)) + 1), {from}) - 1;
    return [=](const Tensor& x) {
      const Tensor runs =
          split_axis(x, key_length, {is_same.shape().dim(from), key_length(split.run)});
      return merge_axes(taken_in_rows(runs, batch, from, rename(found, to, from)),
                        {from, key_length}, key_length);
    };
  };
  AttentionOperands own = in.changed(std::identity(), matched(kKeyRuns, kQueryRuns));
  own.queries.segments = rename(own.keys.segments, key_length, length);

  const int64_t runs = in.length().size / split.run;
  own = own.changed([&](const Tensor& x) { return rows_cut(x, batch, length, runs); },
                    [&](const Tensor& x) { return rows_cut(x, batch, key_length, runs); });
  method.has_padding = true;
  return in.changed(
      attend_by_documents(own, pattern, method, share_of_keys(in, split)),
      [&](const Tensor& x) { return rows_joined(x, batch, length, runs); },
      [&](const Tensor& x) {
        return matched(kQueryRuns, kKeyRuns)(rows_joined(x, batch, key_length, runs));
      });
}

// Moves `count` of each row's tokens from one place to another, in a row of zeros of a new length.
AttentionOperands::Change moved(Axis batch, Dim length, const Tensor& from, const Tensor& to,
                                const Tensor& count) {
  const Tensor index = iota(length) - to;
  const Tensor sources = select(less(-1, index) * less(index, count), index + from, -1);
  return [=](const Tensor& x) { return taken_in_rows(x, batch, length.axis, sources); };
}

// One run of queries against an earlier run. cuDNN wants the keys that matter first in their row.
// Its window follows the diagonal, so there the queries start as far along as they really are from
// those keys, after zeros whose results are dropped.
Tensors attend_to_earlier_run(const AttentionOperands& in, const AttentionPattern& pattern,
                              double usual_pairs) {
  const Axis batch = in.batch().axis;
  const Dim length = in.length();
  const Dim key_length = in.key_length();
  const auto head = [&](const Tensor& x) { return pick(x, length.axis, 0); };
  const SegmentsAndPositions first = {head(in.queries.segments), head(in.queries.positions)};
  const Tensor is_seen = sees(first, in.keys, pattern) * less(in.keys.positions, first.positions);
  const Tensor keys = sum(is_seen, {key_length.axis});
  const Tensor first_key = max(is_seen * (iota(key_length) + 1), {key_length.axis}) - keys;
  const SegmentsAndPositions last_key = {select(keys, first.segments, 0),
                                         max(is_seen * in.keys.positions, {key_length.axis})};
  const Tensor is_seeing = sees(in.queries, last_key, pattern);
  const Tensor queries = sum(is_seeing, {length.axis});

  const Tensor zero = keys * 0;
  const int64_t room = pattern.window > 0 ? 2 * pattern.window : key_length.size;
  const AttentionOperands::Change keys_first =
      moved(batch, key_length.axis(room), first_key, zero, keys);
  const AttentionOperands::Change keys_back = moved(batch, key_length, zero, first_key, keys);
  CudnnCall call = {.query_lengths = queries, .key_lengths = keys, .usual_pairs = usual_pairs};
  if (pattern.window == 0) {
    const auto same = std::identity();
    return in.kept(in.changed(call(in.changed(same, keys_first)), same, keys_back), is_seeing,
                   is_seen);
  }
  const Tensor distance = select(keys, first.positions - last_key.positions + keys - 1, 0);
  call.is_causal = true;
  call.window = pattern.window;
  call.query_lengths = distance + queries;
  const Tensors made =
      call(in.changed(moved(batch, length.axis(room), zero, distance, queries), keys_first));
  return in.kept(in.changed(made, moved(batch, length, distance, zero, queries), keys_back),
                 is_seeing, is_seen);
}

}  // namespace

Tensors attend_by_runs(const AttentionOperands& in, const AttentionPattern& pattern,
                       const RowSplit& split, const AttentionMethod& method) {
  const int64_t run = split.run;
  Tiling tiling = {run, run, tokens_before_runs(in.queries, pattern, run), 0};
  for (const int64_t start : busiest_tiles(in.length().size, run, split, pattern)) {
    const int64_t keys = start - std::max<int64_t>(0, pattern.earliest(start));
    // With a window, the zeros before the queries cost as much as they do.
    const int64_t queries = pattern.window > 0 ? pattern.window + 2 * kCudnnBlock : run;
    tiling.usual_pairs += share_of_keys(in, split) * static_cast<double>(keys * queries);
  }
  return over_tile_pairs(in, pattern, tiling, attend_within_runs(in, pattern, split, method),
                         attend_to_earlier_run);
}

}  // namespace weft::xla
