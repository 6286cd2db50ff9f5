#include "weft/shard/placement.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/log.h"

namespace weft {
namespace {

// Also splits over `data`: along an axis that then needs no padding if there is one.
Layout split_over_data(Layout layout, const Shape& shape, const Mesh& mesh) {
  const MeshMask data = mesh.mask({"data"}) & ~layout.split();
  const auto merit = [&](const Dim& dim) {
    const int64_t parts = mesh.size(layout.of(dim.axis) | data);
    return std::pair(dim.size % parts == 0, dim.size / parts);
  };
  return layout.assign(data, std::ranges::max_element(shape, {}, merit)->axis);
}

// The rest are too small to repay a transfer.
bool is_worth_offloading(const Parameter& parameter) {
  return parameter.is_trained() && !parameter.is_adapter() &&
         parameter.use.kind != WeightUse::Kind::kVector;
}

void log_layout(const Parameter& parameter, const Layout& layout, const Mesh& mesh) {
  const Shape& shape = parameter.value.shape();
  Strings axes;
  for (const Dim& dim : shape) {
    const Strings over = mesh.names(layout.of(dim.axis));
    axes.push_back(fmt::format("{} {}{}", dim.axis.name, dim.size,
                               over.empty() ? "" : " over " + join(over, " and ")));
  }
  log_info("sharding: {} [{}], {} values on each device", parameter.name, join(axes, ", "),
           layout.local_shape(shape, mesh).elements());
}

}  // namespace

int64_t Box::elements() const {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

Box Box::operator&(const Box& other) const {
  Box common;
  for (size_t i = 0; i < shape.size(); ++i) {
    common.origin.push_back(std::max(origin[i], other.origin[i]));
    common.shape.push_back(std::max<int64_t>(
        0, std::min(origin[i] + shape[i], other.origin[i] + other.shape[i]) - common.origin[i]));
  }
  return common;
}

Placement::Placement(const Sharding& sharding, Parameters parameters, Strings optimizer_groups,
                     const Strings& absent)
    : sharding_(sharding),
      parameters_(std::move(parameters)),
      optimizer_groups_(std::move(optimizer_groups)) {
  const ShardingOptions& options = sharding.options();
  const bool offloads = sharding.target().has_host_memory && options.offloads_parameters;
  for (const Parameter& parameter : parameters_) {
    const bool is_on_host = offloads && is_worth_offloading(parameter);
    if (is_on_host) host_buffers_.insert(parameter.buffer());
    const Layout layout = sharding.layout(parameter.value.shape(), parameter.logical_axes);
    layouts_[parameter.buffer()] = layout;
    if (options.logs_layouts) log_layout(parameter, layout, sharding.mesh());
    for (const std::string& group : optimizer_groups_) {
      if (contains(absent, parameter.buffer(group))) continue;
      if (is_on_host && (group == kReferenceGroup || options.offloads_optimizer))
        host_buffers_.insert(parameter.buffer(group));
      layouts_[parameter.buffer(group)] =
          options.shards_optimizer_over_data
              ? split_over_data(layout, parameter.layer_shape(), sharding.mesh())
              : layout;
    }
  }
}

Placement Placement::of_group(const std::string& group) const {
  Placement part(sharding_, {});
  for (const Parameter& parameter : parameters_) {
    if (!layouts_.contains(parameter.buffer(group))) continue;
    part.parameters_.push_back(parameter);
    part.layouts_[parameter.buffer()] = layouts_.at(parameter.buffer(group));
    if (host_buffers_.contains(parameter.buffer(group)))
      part.host_buffers_.insert(parameter.buffer());
  }
  return part;
}

// Replicating over `data` is its purpose, and so is a pipeline's replicating the embedding. Vectors
// and routers matter only in a model too small to need a mesh.
void Placement::check_tolerance() const {
  const double tolerance = sharding_.options().tolerance;
  const Mesh& mesh = sharding_.mesh();
  const MeshMask wanted = mesh.all() & ~mesh.mask({"data", "diloco", "stage"});
  Problems problems;
  double total = 0;
  double unsharded = 0;
  for (const Parameter& parameter : parameters_) {
    const auto elements = static_cast<double>(parameter.value.shape().elements());
    total += parameter.is_adapter() ? 0 : elements;
    const MeshMask missing = wanted & ~layouts_.at(parameter.buffer()).split();
    const WeightUse::Kind kind = parameter.use.kind;
    if (missing == 0 || kind == WeightUse::Kind::kVector || !parameter.is_trained() ||
        kind == WeightUse::Kind::kRouter || parameter.is_adapter())
      continue;
    unsharded += elements;
    Strings rules;
    for (const std::string& name : parameter.logical_axes) {
      if (!name.empty()) rules.push_back(sharding_.describe_rules(name));
    }
    problems.add("{} ({} values) is not sharded over {}. Its rules: {}", parameter.name, elements,
                 join(mesh.names(missing), ", "), join(rules, "; "));
  }
  if (unsharded <= tolerance * total) return;
  problems.raise_if_any(
      fmt::format("{:.1f}% of the parameters are not fully sharded, and sharding_tolerance={}; "
                  "change logical_axis_rules or the mesh, or raise the tolerance",
                  100 * unsharded / total, tolerance));
}

std::vector<TensorSlot> Placement::parameter_slots(const std::vector<int64_t>& devices) const {
  std::vector<TensorSlot> slots;
  for (const Parameter& parameter : parameters_) {
    if (!parameter.is_history()) add_slots(parameter, kParameterGroup, devices, slots);
  }
  return slots;
}

std::vector<TensorSlot> Placement::optimizer_slots(const std::vector<int64_t>& devices) const {
  std::vector<TensorSlot> slots;
  for (const std::string& group : optimizer_groups_) {
    for (const Parameter& parameter : parameters_) {
      if (layouts_.contains(parameter.buffer(group))) add_slots(parameter, group, devices, slots);
    }
  }
  for (const Parameter& parameter : parameters_) {
    if (parameter.is_history()) add_slots(parameter, kParameterGroup, devices, slots);
  }
  return slots;
}

void Placement::add_slots(const Parameter& parameter, const std::string& group,
                          const std::vector<int64_t>& devices,
                          std::vector<TensorSlot>& slots) const {
  const Mesh& mesh = sharding_.mesh();
  const Layout& layout = layouts_.at(parameter.buffer(group));
  const Shape local = layout.local_shape(parameter.value.shape(), mesh);
  const Shape layer_shape = parameter.layer_shape();
  for (int64_t layer = 0; layer < parameter.layers.elements(); ++layer) {
    TensorSlot slot = {(group == kParameterGroup ? "" : group + '.') + parameter.layer_name(layer),
                       {std::vector<int64_t>(layer_shape.rank()), layer_shape.sizes()},
                       parameter.buffer(group)};
    for (int device = 0; device < std::ssize(devices); ++device) {
      const auto start = [&](Axis axis) {
        return mesh.group(layout.of(axis)).index_of(devices[device]) * local.size(axis);
      };
      Piece piece = {device,
                     0,
                     {{}, local.only(layer_shape.axes()).sizes()},
                     mesh.group(mesh.all() & ~layout.split()).index_of(devices[device]) == 0};
      for (const Dim& dim : layer_shape) piece.box.origin.push_back(start(dim.axis));
      bool has_layer = true;
      for (const Dim& dim : parameter.layers) {
        const int64_t index =
            layer / parameter.layers.stride(dim.axis) % dim.size - start(dim.axis);
        has_layer &= index >= 0 && index < local.size(dim.axis);
        piece.offset += index * local.stride(dim.axis) * size_of(DType::kFloat32);
      }
      if (has_layer && (piece.box & slot.whole).elements() > 0)
        slot.pieces.push_back(std::move(piece));
    }
    slots.push_back(std::move(slot));
  }
}

}  // namespace weft
