#include "weft/decode/evaluate.h"

#include <algorithm>

#include "weft/base/progress.h"
#include "weft/decode/generator.h"
#include "weft/decode/sampling.h"

namespace weft {

Evaluation evaluate(Runner& runner, BatchSource& data, int64_t most_rows) {
  Evaluation result;
  ProgressBar bar("evaluating");
  for (std::optional<Batch> row;
       (most_rows == 0 || result.rows < most_rows) && (row = data.next(1)); ++result.rows) {
    for (int64_t first = 0, end = 0; first < row->length; first = end) {
      while (end < row->length && row->segments[end] == row->segments[first]) ++end;
      if (row->segments[first] == 0) continue;
      Generator(runner).feed(
          std::span(row->inputs).subspan(first, end - first),
          [&](int64_t index, std::span<const float> logits) {
            if (row->target_segments[first + index] == 0) return;
            result.total_loss -=
                score_token(logits, row->targets[first + index], 0).own.log_probability;
            ++result.tokens;
          });
    }
    bar.show(
        most_rows == 0 ? 0 : static_cast<double>(result.rows + 1) / static_cast<double>(most_rows),
        fmt::format("{} tokens, loss {:.3f}", result.tokens,
                    result.total_loss / static_cast<double>(std::max<int64_t>(1, result.tokens))));
  }
  return result;
}

}  // namespace weft
