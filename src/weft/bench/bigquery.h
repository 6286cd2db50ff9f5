#pragma once

#include "weft/bench/store.h"

namespace weft::bench {

struct UploadCounts {
  int64_t sent = 0;
  int64_t left = 0;
};

// Sends the queued rows to BigQuery, each to its own data set unless `instead` names one. What
// cannot be sent is logged, and stays queued. Processes take turns.
UploadCounts upload_queued(const Store& store,
                           const std::optional<Dataset>& instead = std::nullopt);

}  // namespace weft::bench
