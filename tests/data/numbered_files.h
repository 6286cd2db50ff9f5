#pragma once

#include "support/configs.h"
#include "support/errors.h"
#include "support/files.h"
#include "weft/data/source.h"

// Documents that are their own numbers, in three digits of base 128, in each format.
namespace weft::testing {

using Numbers = std::vector<int>;

Numbers numbers_from(int first, int end);
Numbers sorted(Numbers numbers);
Numbers joined(Numbers first, const Numbers& second);

// The name's ending chooses the format, which is neither Parquet nor Arrow. Returns the path.
std::string write_numbered(const TempDir& dir, const std::string& name, const Numbers& numbers);

// Those of the next rows, or of all that are left.
Numbers read_numbers(BatchSource& source, int64_t rows = std::numeric_limits<int64_t>::max());

// At these, 12,000 documents fill several windows. They are copied, or else treated as a large
// source is.
inline constexpr ShuffleSizes kCopiedSizes = {.window_bytes_per_lane = 2048,
                                              .plain_scratch = 1 << 18};
inline constexpr ShuffleSizes kLargeSizes = {
    .window_bytes_per_lane = 2048, .small_source = 0, .least_part = 16, .most_part = 512};

// A run's data, with what a checkpoint would keep of it.
struct NumberedRun {
  explicit NumberedRun(const std::string& own_keys, const ShuffleSizes& own_sizes = {},
                       const std::string& saved_fingerprint = "");

  Numbers read(int64_t rows = std::numeric_limits<int64_t>::max()) const {
    return read_numbers(*source, rows);
  }
  // What a resume would say.
  Strings changes() const;
  NumberedRun resumed() const;
  // With further keys.
  NumberedRun carried(const std::string& more = "") const;

  std::string keys;
  ShuffleSizes sizes;
  Config config;
  std::unique_ptr<BatchSource> source;
};

}  // namespace weft::testing
