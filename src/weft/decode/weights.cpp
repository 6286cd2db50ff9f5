#include "weft/decode/weights.h"

#include <algorithm>
#include <numeric>

#include "weft/base/error.h"
#include "weft/base/progress.h"
#include "weft/checkpoint/blocks.h"
#include "weft/checkpoint/quantize.h"
#include "weft/decode/packing.h"

namespace weft {
namespace {

NumberFormat configured_format(const Config& config) {
  const std::string name = config.is_null("quantization") ? "" : config.text("quantization");
  if (name == "int8") return NumberFormat::kInt8;
  if (name == "int4") return NumberFormat::kInt4;
  if (!name.empty()) {
    fail("{}: that is for training; decode with int8, int4 or no quantization",
         config.cite("quantization"));
  }
  return config.text("weight_dtype") == "bfloat16" ? NumberFormat::kBFloat16
                                                   : NumberFormat::kFloat32;
}

// Whether a device's part of each column is made of whole groups.
bool keeps_groups(const Shape& whole, const Shape& part, const Axes& inputs) {
  int64_t run = 1;
  for (auto axis = inputs.rbegin(); axis != inputs.rend(); ++axis) {
    const bool is_split = part.size(*axis) != whole.size(*axis);
    if (is_split)
      return run * part.size(*axis) % kGroupDepth == 0 &&
             run * whole.size(*axis) % kGroupDepth == 0;
    run *= part.size(*axis);
  }
  return true;
}

// For each index of a piece's axes from `first` to `end`, that of the whole; or -1 for padding.
std::vector<int64_t> indices_in_whole(const Box& piece, const Box& whole, size_t first,
                                      size_t end) {
  std::vector<int64_t> indices = {0};
  for (size_t axis = first; axis < end; ++axis) {
    std::vector<int64_t> longer;
    for (const int64_t outer : indices) {
      for (int64_t at = piece.origin[axis]; at < piece.origin[axis] + piece.shape[axis]; ++at)
        longer.push_back(outer < 0 || at >= whole.shape[axis] ? -1
                                                              : outer * whole.shape[axis] + at);
    }
    indices = std::move(longer);
  }
  return indices;
}

MatrixPart part_of(const Box& piece, const Box& whole, const Parameter& parameter) {
  const size_t first = parameter.layer_shape().index_of(parameter.use.inputs[0]);
  const size_t end = first + parameter.use.inputs.size();
  return {indices_in_whole(piece, whole, first, end),
          end == whole.shape.size() ? indices_in_whole(piece, whole, 0, first)
                                    : indices_in_whole(piece, whole, end, whole.shape.size())};
}

}  // namespace

DecodingWeights::DecodingWeights(const Config& config, const Sharding& sharding,
                                 Parameters parameters, const Checkpoint& checkpoint)
    : parameters_(std::move(parameters)), placement_(config, sharding, parameters_, {}) {
  if (config.flag("checkpoint_is_quantized") && !checkpoint.is_quantized()) {
    fail("{}, but {} was not quantized by Weft; load the original weights with quantization=int8",
         config.cite("checkpoint_is_quantized"), checkpoint.path());
  }
  const NumberFormat wanted = configured_format(config);
  const bool has_kernels = sharding.target().has_decoding_kernels;
  for (const Parameter& parameter : parameters_) {
    const std::optional<MatrixForm> form = matrix_form(parameter.layer_shape(), parameter.use);
    if (!form) continue;
    const std::optional<StoredQuantization> stored =
        checkpoint.quantization_of(parameter.layer_name(0));
    const NumberFormat format =
        stored ? stored->format
               : format_for(parameter, checkpoint.is_quantized() ? NumberFormat::kFloat32 : wanted);
    if (bits_of(format) < bits_of(narrowest_)) narrowest_ = format;
    if (!has_kernels && !is_scaled(format)) continue;

    const Shape part =
        layouts().at(parameter.buffer()).local_shape(parameter.layer_shape(), sharding.mesh());
    const auto [depth, columns, is_transposed] = *matrix_form(part, parameter.use);
    const bool is_held_as_floats =
        format == NumberFormat::kInt4 &&
        !keeps_groups(parameter.layer_shape(), part, parameter.use.inputs);
    matrices_[parameter.buffer()] = {format, *form};
    packed_[parameter.buffer()] = {
        {},
        {is_held_as_floats ? NumberFormat::kFloat32 : format, part.elements() / (depth * columns),
         depth, columns, has_kernels ? kLineWords : columns, is_transposed},
        {parameter.value.dtype(), part}};
  }
}

void DecodingWeights::load(const Checkpoint& checkpoint, const std::vector<int64_t>& devices,
                           const Buffers& buffers) const {
  std::vector<TensorSlot> slots = placement_.parameter_slots(devices);
  std::map<std::string, TensorSlot> of_matrices;
  for (TensorSlot& slot : slots) {
    const bool is_used = buffers.contains(slot.buffer);  // Multi-token prediction's are not.
    if (is_used && packed_.contains(slot.buffer)) of_matrices[slot.name] = slot;
    if (!is_used || packed_.contains(slot.buffer)) slot.pieces.clear();
  }
  checkpoint.check_parameters(placement_.parameter_slots(devices));
  checkpoint.load_parameters(slots, buffers);

  ProgressBar bar("loading");
  double done = 0;
  for (const NamedShape& tensor : checkpoint.store().tensors) {
    if (!of_matrices.contains(tensor.name)) continue;
    const TensorSlot& slot = of_matrices.at(tensor.name);
    load_matrices(checkpoint, slot, *buffers.at(slot.buffer));
    bar.show(++done / static_cast<double>(of_matrices.size()), tensor.name);
  }
}

void DecodingWeights::load_matrices(const Checkpoint& checkpoint, const TensorSlot& slot,
                                    Buffer& buffer) const {
  const Parameter& parameter = *std::ranges::find(
      parameters_, slot.buffer, [](const Parameter& one) { return one.buffer(); });
  const StoredQuantization& kind = matrices_.at(slot.buffer);
  const PackedLayout& layout = packed_.at(slot.buffer).layout;
  for (int64_t index = 0; index < slot.whole.elements() / kind.form.elements(); ++index) {
    const Box box = box_of_matrix(slot.whole.shape, kind.form, index);
    std::optional<QuantizedMatrix> codes;
    std::vector<float> values;
    for (const Piece& piece : slot.pieces) {
      if ((piece.box & box).elements() == 0) continue;
      if (is_scaled(kind.format) && !codes)
        codes = quantized_matrix(checkpoint.store(), {slot.name, slot.whole.shape}, kind, index);
      if (!is_scaled(layout.format) && values.empty())
        values = codes ? codes->values()
                       : matrix_values(checkpoint.store(), {slot.name, slot.whole.shape}, kind.form,
                                       index);
      const MatrixPart part = part_of(piece.box, slot.whole, parameter);
      const std::vector<uint32_t> words = is_scaled(layout.format)
                                              ? pack(layout, part, *codes)
                                              : pack(layout, part, kind.form, values);
      const int64_t layer = piece.offset / size_of(DType::kFloat32) / piece.box.elements();
      const int64_t own = box == slot.whole ? 0 : index - piece.box.origin[0];
      buffer.write(piece.device, (layer * layout.matrices + own) * std::ssize(words) * 4,
                   std::as_bytes(std::span(words)));
    }
  }
}

}  // namespace weft
