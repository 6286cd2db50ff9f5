#include "weft/train/step_work.h"

#include <algorithm>

namespace weft {

double teraflops_of(const Batch& batch, const WorkRates& rates) {
  const int64_t scored =
      batch.rows * batch.length - std::ranges::count(batch.field(Batch::kTargetSegments), 0);
  double work = static_cast<double>(batch.rows) * rates.per_row.total() +
                static_cast<double>(scored) * rates.per_scored_token;
  for (int64_t row = 0; row < batch.rows; ++row) {
    const int32_t* segments = batch.field(Batch::kSegments).data() + row * batch.length;
    for (int64_t first = 0, end = 0; first < batch.length; first = end) {
      while (end < batch.length && segments[end] == segments[first]) ++end;
      if (segments[first] != 0) work += rates.attention_within(end - first);
    }
  }
  return work;
}

}  // namespace weft
