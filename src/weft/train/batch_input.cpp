#include "weft/train/batch_input.h"

#include "weft/base/arithmetic.h"
#include "weft/base/error.h"
#include "weft/base/threads.h"
#include "weft/graph/ops.h"
#include "weft/image/tiling.h"
#include "weft/nn/axes.h"

namespace weft {
namespace {

constexpr const char* kPixels = "pixels";

}  // namespace

Tensor BatchTensors::filled_rows() const {
  return sum_all(max(logical_not(equal(places.segments, 0)), {kLength}));
}

void require_packed_rows(const Batch& batch, int64_t max_documents) {
  const auto& segments = batch.field(Batch::kSegments);
  const auto& positions = batch.field(Batch::kPositions);
  for (int64_t at = 0; at < batch.rows * batch.length; ++at) {
    const int32_t segment = segments[at];
    const bool is_first = at % batch.length == 0;
    const int32_t before = is_first ? 0 : segments[at - 1];
    const bool is_in_order = segment == before ? !is_first && positions[at] == positions[at - 1] + 1
                                               : segment == before + 1 && (is_first || before > 0);
    if (segment == 0 || (is_in_order && segment <= max_documents)) continue;
    fail(
        "row {} of a batch is not at most {} documents, in order and before any padding; raise "
        "max_segments_per_seq, or set attention=dot_product",
        at / batch.length, max_documents);
  }
}

BatchInput::BatchInput(std::string prefix, const Sharding& sharding,
                       const std::optional<VisionOptions>& vision, BatchFields fields)
    : prefix_(std::move(prefix)), sharding_(sharding), vision_(vision), fields_(std::move(fields)) {
  layout_.assign(sharding.input_rows(), kBatch);
}

void BatchInput::add_layouts(BufferLayouts& layouts) const {
  for (const char* name : {Batch::kImagePlaces, Batch::kInputs, Batch::kPositions, Batch::kSegments,
                           Batch::kTargets, Batch::kTargetSegments, kPixels})
    layouts[prefix_ + name] = layout_;
  for (const auto& [name, dtype] : fields_) layouts[prefix_ + name] = layout_;
}

BatchTensors BatchInput::tensors(const Shape& shape) const {
  const auto array = [&](const char* name) {
    return input(prefix_ + name, {DType::kInt32, shape});
  };
  const Tensor is_scored = logical_not(equal(array(Batch::kTargetSegments), 0));
  const Tensor scored = sum_all(is_scored);
  BatchTensors batch = {array(Batch::kInputs),
                        {array(Batch::kSegments), array(Batch::kPositions)},
                        array(Batch::kTargets),
                        to_float(is_scored)};
  batch.scored_tokens = scored;
  for (const auto& [name, dtype] : fields_)
    batch.fields[name] = input(prefix_ + name, {dtype, shape});
  if (!vision_) return batch;
  const Shape pixels = shape.replaced(kLength, vision_->pixels(vision_->geometry.tiles_in_row));
  batch.images = {input(prefix_ + kPixels, {DType::kInt32, pixels}), array(Batch::kImagePlaces)};
  return batch;
}

std::vector<int64_t> BatchInput::rows_of(int64_t device, const Batch& batch, int64_t passes) const {
  const DeviceGroup group = sharding_.mesh().group(layout_.of(kBatch));
  const int64_t rows = batch.rows / passes;
  const int64_t own_rows = ceil_div(rows, group.size());
  std::vector<int64_t> found;
  for (int64_t index = 0; index < passes * own_rows; ++index) {
    const int64_t row = group.index_of(device) * own_rows + index % own_rows;
    found.push_back(row < rows ? index / own_rows * rows + row : -1);
  }
  return found;
}

// A process decodes only the images of its own devices' rows.
void BatchInput::feed_pixels(Buffer& buffer, const std::vector<int64_t>& devices,
                             const Batch& batch, int64_t passes) const {
  const ImageGeometry& geometry = vision_.value().geometry;
  std::vector<int64_t> rows;
  std::vector<int32_t> values;
  for (int device = 0; device < std::ssize(devices); ++device) {
    if (std::vector<int64_t> own = rows_of(devices[device], batch, passes); own != rows) {
      rows = std::move(own);
      values.assign(rows.size() * geometry.tiles_in_row * geometry.values(), 0);
      for_each_on_threads(std::ssize(rows), usable_cores(), [&](int64_t index) {
        if (rows[index] < 0) return;
        const std::vector<Pixels> tiles = tiles_of(batch.images[rows[index]], geometry);
        if (std::ssize(tiles) > geometry.tiles_in_row)
          fail("a row has room for {} tiles, not {}", geometry.tiles_in_row, tiles.size());
        int32_t* next = &values[index * geometry.tiles_in_row * geometry.values()];
        for (const Pixels& tile : tiles) next = std::ranges::copy(tile, next).out;
      });
    }
    buffer.assign(values, device);
  }
}

// Tokens carry their own positions, so their order within a row changes no result.
template <typename T>
void BatchInput::feed_field(Buffer& buffer, const std::string& name,
                            const std::vector<int64_t>& devices, const Batch& batch,
                            int64_t passes) const {
  const std::vector<int64_t> order = sharding_.token_order(batch.length);
  const std::vector<T>& values = batch.field<T>(name);
  for (int device = 0; device < std::ssize(devices); ++device) {
    const std::vector<int64_t> rows = rows_of(devices[device], batch, passes);
    std::vector<T> own(rows.size() * batch.length);
    for (int64_t index = 0; index < std::ssize(rows); ++index) {
      if (rows[index] < 0) continue;
      const T* from = values.data() + rows[index] * batch.length;
      for (int64_t i = 0; i < batch.length; ++i) own[index * batch.length + i] = from[order[i]];
    }
    buffer.assign(own, device);
  }
}

// A program has buffers only for the fields that it reads.
void BatchInput::feed(const Buffers& buffers, const std::vector<int64_t>& devices,
                      const Batch& batch, int64_t passes) const {
  for (const auto& [name, buffer] : buffers) {
    if (!owns(name)) continue;
    const std::string field = name.substr(prefix_.size());
    if (field == kPixels) {
      feed_pixels(*buffer, devices, batch, passes);
    } else if (is_float(buffer->type().dtype)) {
      feed_field<float>(*buffer, field, devices, batch, passes);
    } else {
      feed_field<int32_t>(*buffer, field, devices, batch, passes);
    }
  }
}

}  // namespace weft
