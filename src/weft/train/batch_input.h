#pragma once

#include <string>

#include "weft/backend/backend.h"
#include "weft/data/batch.h"
#include "weft/graph/composites.h"
#include "weft/models/vision.h"
#include "weft/shard/sharding.h"

namespace weft {

// Fields of a batch, each with an int32 or a float32 for each token.
using BatchFields = std::map<std::string, DType>;

struct BatchTensors {
  // The rows that are not all padding, as int32.
  Tensor filled_rows() const;

  Tensor inputs;
  SegmentsAndPositions places;
  Tensor targets;
  Tensor weights;
  std::optional<ImageInputs> images;
  NamedTensors fields;   // The objective's own.
  Tensor scored_tokens;  // As int32. A microbatch has its whole step's.
};

// Throws unless each row is at most so many documents, in order, before any padding. A kernel that
// takes documents by their lengths would quietly mix those of any other row.
void require_packed_rows(const Batch& batch, int64_t max_documents);

// A batch as the buffers of a program, with its rows spread over the mesh.
class BatchInput {
 public:
  // Its buffers' names start with `prefix`.
  BatchInput(std::string prefix, const Sharding& sharding,
             const std::optional<VisionOptions>& vision, BatchFields fields);

  const Layout& layout() const { return layout_; }
  void add_layouts(BufferLayouts& layouts) const;
  bool owns(const std::string& buffer) const { return buffer.starts_with(prefix_); }

  // A weight is 1 for a target that is scored, and else 0.
  BatchTensors tensors(const Shape& shape) const;

  // Gives each of `devices` its rows of each of the batch's `passes` equal parts.
  void feed(const Buffers& buffers, const std::vector<int64_t>& devices, const Batch& batch,
            int64_t passes) const;

 private:
  // The batch's row for each of a device's, through all passes; -1 for padding.
  std::vector<int64_t> rows_of(int64_t device, const Batch& batch, int64_t passes) const;
  template <typename T>
  void feed_field(Buffer& buffer, const std::string& name, const std::vector<int64_t>& devices,
                  const Batch& batch, int64_t passes) const;
  void feed_pixels(Buffer& buffer, const std::vector<int64_t>& devices, const Batch& batch,
                   int64_t passes) const;

  std::string prefix_;
  const Sharding& sharding_;
  std::optional<VisionOptions> vision_;
  BatchFields fields_;
  Layout layout_;
};

}  // namespace weft
