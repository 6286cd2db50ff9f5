#pragma once

#include <memory>
#include <optional>
#include <string>

#include "weft/base/data_position.h"
#include "weft/cluster/processes.h"
#include "weft/data/batch.h"
#include "weft/data/options.h"

namespace weft {

class BatchSource {
 public:
  virtual ~BatchSource() = default;

  // The next rows, padded if the data ends among them. Nothing once it has ended.
  virtual std::optional<Batch> next(int64_t rows) = 0;
  virtual DataPosition position() const = 0;
  virtual void seek(const DataPosition& position) = 0;
  // What a checkpoint keeps, to know the data again and the order in which it is read. It is not
  // for people to read, and only changes_since() can compare it.
  virtual std::string fingerprint() const = 0;

  // How the data differs from a checkpoint's. With no change, seek() resumes the run exactly.
  virtual Strings changes_since(std::string_view saved_fingerprint, const DataPosition& saved);
  // Starts after what another run has read, though the files, weights, seed or row length may be
  // new. The fingerprint and the position are new afterwards. One without files keeps no place.
  virtual void carry_over(const DataPosition& /*saved*/, std::string_view /*saved_fingerprint*/,
                          const DataOptions& /*saved_options*/) {}
  // Passes over rows, or over all that are left.
  virtual void skip(int64_t rows);
};

// Evaluation data is one pass in the files' order. Each process reads a share of the documents, and
// all get the same batches, so all must make the same calls. A resumed run gives the fingerprint
// that it saved, and so keeps its way of reading.
std::unique_ptr<BatchSource> make_source(const DataOptions& options,
                                         const std::optional<Tokenizer>& tokenizer,
                                         Processes& processes = Processes::alone(),
                                         std::string_view saved_fingerprint = "");

}  // namespace weft
