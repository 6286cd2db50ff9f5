#include "weft/train/batch_input.h"

#include <array>

#include "weft/base/arithmetic.h"
#include "weft/base/error.h"
#include "weft/graph/ops.h"
#include "weft/nn/axes.h"

namespace weft {
namespace {

struct Array {
  const char* name;
  std::vector<int32_t> Batch::*values;
};

constexpr std::array<Array, 5> kArrays = {{{"inputs", &Batch::inputs},
                                           {"positions", &Batch::positions},
                                           {"segments", &Batch::segments},
                                           {"targets", &Batch::targets},
                                           {"target_segments", &Batch::target_segments}}};

}  // namespace

void require_packed_rows(const Batch& batch, int64_t max_documents) {
  for (int64_t at = 0; at < batch.rows * batch.length; ++at) {
    const int32_t segment = batch.segments[at];
    const bool is_first = at % batch.length == 0;
    const int32_t before = is_first ? 0 : batch.segments[at - 1];
    const bool is_in_order = segment == before
                                 ? batch.positions[at] > (is_first ? -1 : batch.positions[at - 1])
                                 : segment == before + 1 && (is_first || before > 0);
    if (segment == 0 || (is_in_order && segment <= max_documents)) continue;
    fail(
        "row {} of a batch is not at most {} documents, in order and before any padding; raise "
        "max_segments_per_seq, or set attention=dot_product",
        at / batch.length, max_documents);
  }
}

BatchInput::BatchInput(std::string prefix, const Sharding& sharding)
    : prefix_(std::move(prefix)), sharding_(sharding) {
  layout_.assign(sharding.input_rows(), kBatch);
}

void BatchInput::add_layouts(BufferLayouts& layouts) const {
  for (const Array& array : kArrays) layouts[prefix_ + array.name] = layout_;
}

BatchTensors BatchInput::tensors(const Shape& shape, Tensor& scored) const {
  const auto array = [&](const char* name) {
    return input(prefix_ + name, {DType::kInt32, shape});
  };
  const Tensor is_scored = logical_not(equal(array("target_segments"), 0));
  scored = sum_all(is_scored);
  return {array("inputs"),
          {array("segments"), array("positions")},
          array("targets"),
          to_float(is_scored)};
}

// Tokens carry their own positions, so their order within a row changes no result.
void BatchInput::feed(const Buffers& buffers, const std::vector<int64_t>& devices,
                      const Batch& batch, int64_t passes) const {
  const DeviceGroup group = sharding_.mesh().group(layout_.of(kBatch));
  const std::vector<int64_t> order = sharding_.token_order(batch.length);
  const int64_t rows = batch.rows / passes;
  const int64_t own_rows = ceil_div(rows, group.size());
  for (const Array& array : kArrays) {
    // A model without attention reads no segments or positions.
    if (!buffers.contains(prefix_ + array.name)) continue;
    for (int device = 0; device < std::ssize(devices); ++device) {
      std::vector<int32_t> own(passes * own_rows * batch.length);
      for (int64_t index = 0; index < passes * own_rows; ++index) {
        const int64_t row = group.index_of(devices[device]) * own_rows + index % own_rows;
        if (row >= rows) continue;
        const int32_t* from =
            (batch.*array.values).data() + (index / own_rows * rows + row) * batch.length;
        for (int64_t i = 0; i < batch.length; ++i) own[index * batch.length + i] = from[order[i]];
      }
      buffers.at(prefix_ + array.name)->assign(own, device);
    }
  }
}

}  // namespace weft
