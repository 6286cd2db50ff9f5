#include "weft/runtime/packed_weights.h"

#include "weft/base/progress.h"
#include "weft/checkpoint/blocks.h"
#include "weft/quant/packing.h"
#include "weft/quant/quantize.h"

namespace weft {
namespace {

// Whether a device's part of each column is made of whole groups.
bool keeps_groups(const Shape& whole, const Shape& part, const Axes& inputs) {
  int64_t run = 1;
  for (auto axis = inputs.rbegin(); axis != inputs.rend(); ++axis) {
    if (part.size(*axis) != whole.size(*axis))
      return run * part.size(*axis) % kGroupDepth == 0 &&
             run * whole.size(*axis) % kGroupDepth == 0;
    run *= part.size(*axis);
  }
  return true;
}

MatrixPart part_of(const Box& piece, const Box& whole, const Parameter& parameter) {
  const size_t first = parameter.layer_shape().index_of(parameter.use.inputs[0]);
  const size_t end = first + parameter.use.inputs.size();
  return {indices_in_whole(piece, whole, first, end),
          end == whole.shape.size() ? indices_in_whole(piece, whole, 0, first)
                                    : indices_in_whole(piece, whole, end, whole.shape.size())};
}

}  // namespace

PackedWeights::PackedWeights(const Placement& placement,
                             FunctionRef<std::optional<NumberFormat>(const Parameter&)> choose,
                             bool narrows_activations) {
  const Sharding& sharding = placement.sharding();
  const bool has_kernels = sharding.target().has_decoding_kernels;
  for (const Parameter& parameter : placement.parameters()) {
    const std::optional<MatrixForm> form = matrix_form(parameter.layer_shape(), parameter.use);
    const std::optional<NumberFormat> wanted = form ? choose(parameter) : std::nullopt;
    if (wanted && bits_of(*wanted) < bits_of(narrowest_)) narrowest_ = *wanted;
    if (!wanted || (!has_kernels && !is_scaled(*wanted))) continue;
    const NumberFormat format = *wanted;

    const Shape part = placement.layouts()
                           .at(parameter.buffer())
                           .local_shape(parameter.layer_shape(), sharding.mesh());
    const auto [depth, columns, is_transposed] = *matrix_form(part, parameter.use);
    const bool is_held_as_floats =
        format == NumberFormat::kInt4 &&
        !keeps_groups(parameter.layer_shape(), part, parameter.use.inputs);
    matrices_[parameter.buffer()] = {parameter, {format, *form}};
    packed_[parameter.buffer()] = {
        {},
        {is_held_as_floats ? NumberFormat::kFloat32 : format, part.elements() / (depth * columns),
         depth, columns, has_kernels ? kLineWords : columns, is_transposed},
        {parameter.value.dtype(), part},
        narrows_activations};
  }
}

void PackedWeights::load(const Checkpoint& checkpoint, std::vector<TensorSlot> slots,
                         const Buffers& buffers) const {
  checkpoint.check_parameters(slots);
  std::map<std::string, TensorSlot> of_matrices;
  for (TensorSlot& slot : slots) {
    const bool is_used = buffers.contains(slot.buffer);  // Multi-token prediction's are not.
    if (is_used && packed_.contains(slot.buffer)) of_matrices[slot.name] = slot;
    if (!is_used || packed_.contains(slot.buffer)) slot.pieces.clear();
  }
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

void PackedWeights::load_matrices(const Checkpoint& checkpoint, const TensorSlot& slot,
                                  Buffer& buffer) const {
  const auto& [parameter, kind] = matrices_.at(slot.buffer);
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
