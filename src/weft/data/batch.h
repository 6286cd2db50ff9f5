#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace weft {

// Rows of tokens, each array row-major. Segment 0 is padding, and a target in it is not scored.
struct Batch {
  Batch(int64_t row_count, int64_t row_length)
      : rows(row_count),
        length(row_length),
        inputs(rows * length),
        positions(inputs),
        segments(inputs),
        targets(inputs),
        target_segments(inputs),
        image_places(inputs),
        images(rows) {}

  int64_t rows;
  int64_t length;
  std::vector<int32_t> inputs;
  std::vector<int32_t> positions;
  std::vector<int32_t> segments;
  std::vector<int32_t> targets;
  std::vector<int32_t> target_segments;
  // 0 for text, and else which of its row's images' tokens it is, from 1.
  std::vector<int32_t> image_places;
  std::vector<std::vector<std::string>> images;  // By row, the files' contents.
  int64_t dropped_tokens = 0;                    // Cut from these rows' documents.
  int64_t dropped_examples = 0;                  // Left out whole.
};

}  // namespace weft
