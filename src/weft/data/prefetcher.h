#pragma once

#include <future>

#include "weft/data/source.h"

namespace weft {

// Reads a batch on another thread while the one before is in use. Without `reads_ahead`, a batch is
// read only when it is taken, as a source that samples from the model needs.
class Prefetcher {
 public:
  struct Item {
    std::optional<Batch> batch;
    DataPosition position_after;
  };

  explicit Prefetcher(BatchSource& source, bool reads_ahead = true)
      : source_(source), launch_(reads_ahead ? std::launch::async : std::launch::deferred) {}

  void request(int64_t rows) {
    pending_ = std::async(launch_, [this, rows] {
      return Item{source_.next(rows), source_.position()};
    });
  }

  // What was last requested. Rethrows a failure to read it.
  Item take() { return pending_.get(); }

 private:
  BatchSource& source_;
  std::launch launch_;
  std::future<Item> pending_;
};

}  // namespace weft
