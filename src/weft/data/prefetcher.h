#pragma once

#include <future>

#include "weft/data/source.h"

namespace weft {

// Reads a batch on another thread while the one before is in use.
class Prefetcher {
 public:
  struct Item {
    std::optional<Batch> batch;
    DataPosition position_after;
  };

  explicit Prefetcher(BatchSource& source) : source_(source) {}

  void request(int64_t rows) {
    pending_ = std::async(std::launch::async, [this, rows] {
      return Item{source_.next(rows), source_.position()};
    });
  }

  // What was last requested. Rethrows a failure to read it.
  Item take() { return pending_.get(); }

 private:
  BatchSource& source_;
  std::future<Item> pending_;
};

}  // namespace weft
