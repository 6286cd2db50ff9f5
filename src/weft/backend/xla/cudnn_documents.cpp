#include "weft/backend/xla/cudnn_documents.h"

#include "weft/graph/ops.h"

namespace weft::xla {
namespace {

constexpr Axis kDocuments{"documents"};
constexpr Axis kInRow{"documents_in_row"};
constexpr Axis kOtherRows{"other_rows"};
constexpr Axis kFlat{"flat_tokens"};

}  // namespace

CudnnDocuments::CudnnDocuments(const Tensor& segments, int64_t per_row)
    : batch_(segments.shape()[0]),
      length_(segments.shape()[1]),
      per_row_(per_row),
      documents_(kDocuments(batch_.size * per_row)),
      tokens_(iota(batch_) * static_cast<double>(length_.size) + iota(length_)) {
  const Tensor counts = rename(max(segments, {length_.axis}), batch_.axis, kOtherRows);
  const Tensor earlier =
      sum(less(iota(kOtherRows(batch_.size)), iota(batch_)) * counts, {kOtherRows});
  // Unpacked, each row is a sequence, even an empty one.
  owners_ = select(segments, per_row == 1 ? iota(batch_) : earlier + segments - 1, -1);
}

Tensor CudnnDocuments::lengths() const {
  const Tensor counts = sum(equal(iota(documents_), owners_), {batch_.axis, length_.axis});
  return split_axis(counts, kDocuments,
                    per_row_ == 1 ? Shape{batch_} : Shape{batch_, kInRow(per_row_)});
}

Tensor CudnnDocuments::first_tokens(Dim documents) const {
  const auto end = static_cast<double>(batch_.size * length_.size);
  return -max(-select(equal(iota(documents), owners_), tokens_, end), {batch_.axis, length_.axis});
}

Tensor CudnnDocuments::starts() const {
  return split_axis(first_tokens(kDocuments(documents_.size + batch_.size)), kDocuments,
                    {batch_, kInRow(per_row_ + 1)});
}

Shape CudnnDocuments::statistics_shape(Dim heads) const { return {documents_, heads, length_}; }

Tensor CudnnDocuments::by_document(const Tensor& statistics) const {
  const Dim heads = statistics.shape()[1];
  const Tensor finite = select(less(owners_, 0), 0, statistics);
  if (per_row_ == 1)
    return rename(broadcast_to(finite, statistics.shape()), batch_.axis, kDocuments);
  const Tensor flat = merge_axes(finite, {batch_.axis, length_.axis}, kFlat);
  return broadcast_to(take(flat, kFlat, first_tokens(documents_) + iota(length_)),
                      statistics_shape(heads));
}

Tensor CudnnDocuments::by_token(const Tensor& statistics) const {
  if (per_row_ == 1) return rename(statistics, kDocuments, batch_.axis);
  const Tensor positions = tokens_ - take(first_tokens(documents_), kDocuments, owners_);
  return take(merge_axes(statistics, {kDocuments, length_.axis}, kFlat), kFlat,
              owners_ * static_cast<double>(length_.size) + positions);
}

}  // namespace weft::xla
