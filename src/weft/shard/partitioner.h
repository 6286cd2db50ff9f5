#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "weft/graph/program.h"
#include "weft/shard/sharding.h"

namespace weft {

// What a pipeline's body sees: one microbatch of the device's rows. The `stage` axis is then the
// pipeline's own, and the mesh axes that split the rows cannot move.
struct Microbatch {
  Axis rows;
  MeshMask row_axes;
  int64_t size;
  Tensor first_row;  // Among the device's rows.
};

// Turns a graph of whole tensors into the graph that each device runs on its parts, with the
// collectives written out. Labels fix layouts, and each operation's rule carries them forward.
class Partitioner {
 public:
  explicit Partitioner(const Sharding& sharding,
                       std::optional<Microbatch> microbatch = std::nullopt)
      : sharding_(sharding), microbatch_(std::move(microbatch)) {}

  const Sharding& sharding() const { return sharding_; }
  const Mesh& mesh() const { return sharding_.mesh(); }
  const std::optional<Microbatch>& microbatch() const { return microbatch_; }

  // States a value's part. `varying` are the mesh axes on which vary() has been applied to it.
  void bind(const Tensor& whole, Tensor part, const Layout& layout, MeshMask varying = 0);
  // States how a program's buffers lie. Each such input becomes a smaller one of the same name.
  void lay_out_buffers(BufferLayouts layouts) { buffers_ = std::move(layouts); }
  Layout buffer_layout(const std::string& name) const { return found_or(buffers_, name); }
  // The finished program of a device, which computes its parts of `outputs`.
  Program program(const NamedTensors& outputs);

  // Works out every value that `outputs` need.
  void partition(const Tensors& outputs);

  const Layout& layout_of(const Tensor& whole) const { return values_.at(whole).layout; }
  // The mesh axes on which vary() has been applied to every part of it, as to a pipeline's weights.
  MeshMask varying(const Tensor& whole) const { return values_.at(whole).varying; }
  // A part with that much applied and no more.
  Tensor varied_part(const Tensor& whole, const Layout& layout) {
    return copy(whole, layout, varying(whole));
  }

  // The device's part of a value, in any layout that is not partial.
  Tensor part(const Tensor& whole, const Layout& layout);

  // For the rules of operations.

  // A value's part as an operand of work that is split as `work` says. If `layout` is not given,
  // the operand is split wherever it has the work's axes.
  Tensor operand(const Tensor& whole, const Layout& work,
                 const std::optional<Layout>& layout = std::nullopt);
  // Applies a one-operand operation to its operand's part as it lies, varying or not.
  void bind_like_operand(const Tensor& whole);
  // Pointwise values with no split operand are made later, in whatever layout is asked for.
  void defer(const Tensor& whole, const Layout& layout) {
    values_[whole] = {layout, {}, is_float(whole.dtype()) ? inherited_ : 0};
  }
  bool is_deferred(const Tensor& whole) const { return !values_.at(whole).part; }
  // The layout of a value that is itself a label with logical axes.
  std::optional<Layout> labelled(const Tensor& whole) const;
  // The layout that a label asks of this value, if one does.
  Layout hint(const Tensor& whole) const { return found_or(hints_, whole); }
  // `layout` as it can be had for `shape`, here.
  Layout allowed(Layout layout, const Shape& shape) const;
  Shape local_shape(const Shape& whole, const Layout& layout) const;
  // Where the device's part starts along an axis.
  Tensor start(const Dim& whole, const Layout& layout) const;
  // Zeroes the padding.
  Tensor masked(const Tensor& part, const Shape& whole, const Layout& layout) const;

 private:
  struct Copy {
    Layout layout;
    MeshMask varying;
    Tensor part;
  };
  struct Value {
    Layout layout;
    Tensor part;
    MeshMask varying = 0;
    // Readers share these, so that their cotangents are added before they travel.
    std::vector<Copy> copies;
  };

  Tensor copy(const Tensor& whole, const Layout& layout, MeshMask varying);
  MeshMask inherited_by(const Tensor& first) const;

  const Sharding& sharding_;
  std::optional<Microbatch> microbatch_;
  // While a pipeline works on weights alone: where they vary, and so the result does.
  MeshMask inherited_ = 0;
  BufferLayouts buffers_;
  std::unordered_map<Tensor, Value, TensorHash> values_;
  std::unordered_map<Tensor, Layout, TensorHash> hints_;
};

}  // namespace weft
