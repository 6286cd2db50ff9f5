// cuDNN's statistics hold a whole row for each sequence that a call might have, and with some
// plugins and cards so does its workspace. But a row's kth longest document has at most 1/k of its
// tokens. So where one call would be too large, each size class of documents gets its own, which
// sees the same buffers as more and shorter rows.
#include <bit>

#include "weft/backend/lowering.h"
#include "weft/backend/xla/cudnn/call.h"
#include "weft/backend/xla/cudnn/forms.h"
#include "weft/base/arithmetic.h"
#include "weft/graph/collectives.h"
#include "weft/graph/ops.h"

namespace weft::xla {
namespace {

constexpr Axis kDocuments{"documents"};
constexpr Axis kOtherDocuments{"other_documents"};
constexpr Axis kClasses{"size_classes"};
constexpr Axis kSlots{"sequence_slots"};
constexpr Axis kFlat{"flat"};

// A document may start and end within a chunk.
int64_t most_sequences(int64_t length, const AttentionPattern& pattern, int64_t max_documents) {
  return std::min(length,
                  pattern.chunk == 0 ? max_documents : 2 * max_documents + length / pattern.chunk);
}

// Each token's sequence in its row, or -1.
Tensor sequences_in_rows(const SegmentsAndPositions& places, int64_t chunk) {
  const Dim length = places.segments.shape()[1];
  const auto changes = [&](const Tensor& x) {
    const Tensor before =
        update_slice(zeros(x.type()), length.axis, slice(x, length.axis(length.size - 1), 0), 1);
    return logical_not(equal(x, before));
  };
  Tensor is_first = changes(places.segments);
  if (chunk > 0) is_first = maximum(is_first, changes(quotient(places.positions, chunk)));
  return select(places.segments, running_sum(is_first, length.axis) - 1, -1);
}

// Gives each document a slot. A class's slots are consecutive, with its documents in the batch's
// order, then the unused ones, and then one more, for the end of its table of starts.
class DocumentSlots {
 public:
  DocumentSlots(const Tensor& owners, Dim documents, const std::vector<SizeClass>& classes)
      : batch_(owners.shape()[0]), length_(owners.shape()[1]) {
    const Tensor lengths = sum(equal(iota(documents), owners), {length_.axis});
    const Tensor others = rename(lengths, kDocuments, kOtherDocuments);
    const Tensor is_earlier = less(iota(kOtherDocuments(documents.size)), iota(documents));
    const Tensor row_starts = iota(batch_) * static_cast<double>(length_.size);
    const Tensor starts = sum(others * is_earlier, {kOtherDocuments}) + row_starts;
    const Tensor ranks = sum(less(lengths, others + is_earlier), {kOtherDocuments});

    std::vector<double> first_ranks = {0};
    for (const SizeClass& size : classes) {
      first_ranks.push_back(first_ranks.back() + static_cast<double>(size.parts * size.each));
      firsts_.push_back(firsts_.back() + batch_.size * size.parts * size.each + 1);
    }
    const auto by_class = [&](auto from) {
      return constant({DType::kInt32, {kClasses(std::ssize(classes))}},
                      std::vector<double>(from, from + std::ssize(classes)));
    };
    const auto flat = [&](const Tensor& x) {
      return merge_axes(x, {batch_.axis, kDocuments}, kFlat);
    };
    const Tensor is_member =
        flat(less(0, lengths) * less(ranks, by_class(first_ranks.begin() + 1)) *
             logical_not(less(ranks, by_class(first_ranks.begin()))));
    const Tensor slots =
        sum(is_member * (running_sum(is_member, kFlat) + by_class(firsts_.begin())), {kClasses}) -
        1;

    const Tensor is_in_slot = equal(iota(kSlots(firsts_.back())), slots);
    lengths_ = sum(is_in_slot * flat(lengths), {kFlat});
    const auto end = static_cast<double>(batch_.size * length_.size);
    starts_ = sum(is_in_slot * (flat(starts) - end), {kFlat}) + end;
    const Tensor owner =
        select(less(owners, 0), -1, owners + iota(batch_) * static_cast<double>(documents.size));
    token_slots_ = take(slots + 1, kFlat, owner) - 1;
    token_places_ = row_starts + iota(length_) - take(flat(starts), kFlat, owner);
  }

  Tensor lengths(size_t index) const { return of_class(lengths_, index, 0); }
  Tensor starts(size_t index) const { return of_class(starts_, index, 1); }

  Tensor is_in_class(size_t index) const {
    return less(static_cast<double>(firsts_[index] - 1), token_slots_) *
           less(token_slots_, static_cast<double>(firsts_[index + 1]));
  }

  // From [batch, heads, length] to a call's statistics, and back.
  Tensor by_slot(const Tensor& statistics, size_t index, Dim longest) const {
    const Tensor tokens = rename(of_class(starts_, index, 0), kSlots, batch_.axis) + iota(longest);
    return take(merge_axes(statistics, {batch_.axis, length_.axis}, kFlat), kFlat, tokens);
  }

  Tensor by_token(const Tensor& statistics, size_t index) const {
    const Tensor slots =
        select(is_in_class(index), token_slots_ - static_cast<double>(firsts_[index]), 0);
    return take(merge_axes(statistics, {batch_.axis, length_.axis}, kFlat), kFlat,
                slots * static_cast<double>(statistics.shape().size(length_.axis)) + token_places_);
  }

 private:
  Tensor of_class(const Tensor& table, size_t index, int64_t more) const {
    return slice(table, kSlots(firsts_[index + 1] - firsts_[index] - 1 + more),
                 static_cast<double>(firsts_[index]));
  }

  Dim batch_;
  Dim length_;
  std::vector<int64_t> firsts_ = {0};  // Each class's first slot.
  Tensor lengths_;
  Tensor starts_;
  Tensor token_slots_;   // -1 for padding.
  Tensor token_places_;  // In their sequences.
};

Tensors attend_by_classes(const AttentionOperands& in, CudnnCall call, const DocumentSlots& slots,
                          const std::vector<SizeClass>& classes) {
  const Axis batch = in.batch().axis;
  Tensors results = in.nothing_seen();
  for (size_t index = 0; index < classes.size(); ++index) {
    const int64_t parts = classes[index].parts;
    AttentionOperands own = in.changed(
        [&](const Tensor& x) { return rows_cut(x, batch, in.length().axis, parts); },
        [&](const Tensor& x) { return rows_cut(x, batch, in.key_length().axis, parts); });
    if (in.is_gradient()) own.logsumexp = slots.by_slot(in.logsumexp, index, own.length());
    call.query_lengths = call.key_lengths = slots.lengths(index);
    call.starts = slots.starts(index);
    const Tensors made = call(own);
    call.usual_pairs = 0;  // Estimates take a row for one document.
    for (size_t i = 0; i < made.size(); ++i) {
      const Axis length = in.is_gradient() && i > 0 ? in.key_length().axis : in.length().axis;
      const Tensor part = !in.is_gradient() && i == 1 ? slots.by_token(made[i], index)
                                                      : rows_joined(made[i], batch, length, parts);
      results[i] =
          select(rename(slots.is_in_class(index), in.length().axis, length), part, results[i]);
    }
  }
  return results;
}

}  // namespace

// Each further call costs a pass over the results. With 32, the statistics are about half the size
// of the context.
int64_t sequences_for_row(const Shape& query, int64_t value_features,
                          const AttentionMethod& method) {
  constexpr int64_t kFewest = 4;
  constexpr int64_t kMost = 32;
  const int64_t features = cudnn_features(query[3].size, value_features);
  // Here cuDNN's frontend ignores the batch's total length, and pads its workspace.
  if (features % 16 != 0 || method.compute_capability >= 12) return kFewest;
  const int64_t elements = query.elements() / query[3].size * features;
  return std::clamp((method.max_elements + 1) / elements, kFewest, kMost);
}

std::vector<SizeClass> size_classes(int64_t length, const AttentionPattern& pattern,
                                    int64_t max_documents, int64_t sequences_for_row) {
  constexpr int64_t kShortest = 8;
  const int64_t count = most_sequences(length, pattern, max_documents);
  const auto parts_within = [&](int64_t most) {
    return static_cast<int64_t>(std::bit_floor(
        static_cast<uint64_t>(std::max<int64_t>(1, std::min(most, length / kShortest)))));
  };
  std::vector<SizeClass> classes;
  int64_t parts = parts_within(pattern.chunk > 0 ? length / pattern.chunk : 1);
  for (int64_t taken = 0; count > 1 && taken < count;) {
    const int64_t wanted = std::max<int64_t>(2, ceil_div(count - taken, parts));
    const int64_t each = sequences_for_row - 1;
    const int64_t next = parts_within(taken + each * parts + 1);
    classes.push_back({parts, wanted <= sequences_for_row || next == parts ? wanted : each});
    taken += parts * classes.back().each;
    parts = next;
  }
  return classes;
}

Tensors attend_by_documents(const AttentionOperands& in, const AttentionPattern& pattern,
                            const AttentionMethod& method, double usual_share) {
  const Dim length = in.length();
  const Dim key_length = in.key_length();
  CudnnCall call = {
      .is_causal = true,
      .window = pattern.window < length.size ? pattern.window : 0,
      .usual_pairs = usual_share *
                     static_cast<double>(in.batch().size * length.size * length.size) *
                     visited_share(length.size, kCudnnBlock, pattern)};
  const std::vector<SizeClass> classes =
      size_classes(length.size, pattern, method.max_documents,
                   sequences_for_row(in.query.shape(), in.value.shape()[3].size, method));
  if (classes.empty()) {
    if (!method.has_padding) return call(in);
    call.query_lengths = call.key_lengths = sum(less(0, in.queries.segments), {length.axis});
    return in.kept(call(in), in.queries.segments, in.keys.segments);
  }
  const auto of_size = [](Axis axis, int64_t size) {
    return [=](const Tensor& x) { return resized(x, axis(size)); };
  };
  const int64_t padded = round_up(length.size, classes.back().parts);
  const AttentionOperands whole =
      in.changed(of_size(length.axis, padded), of_size(key_length.axis, padded));
  const DocumentSlots slots(sequences_in_rows(whole.queries, pattern.chunk),
                            kDocuments(most_sequences(length.size, pattern, method.max_documents)),
                            classes);
  return in.changed(attend_by_classes(whole, call, slots, classes),
                    of_size(length.axis, length.size), of_size(key_length.axis, length.size));
}

}  // namespace weft::xla
