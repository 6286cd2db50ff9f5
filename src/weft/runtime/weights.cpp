#include "weft/runtime/weights.h"

#include "weft/base/error.h"
#include "weft/graph/ops.h"
#include "weft/graph/packed.h"
#include "weft/runtime/runtime.h"
#include "weft/shard/offload/offload.h"
#include "weft/shard/partitioner.h"
#include "weft/shard/passes.h"

namespace weft {
namespace {

constexpr const char* kAssigned = "assigned";

const Parameter* find_parameter(const WeightLayout& layout, const std::string& buffer) {
  const Parameters& all = layout.placement.parameters();
  const auto found =
      std::ranges::find_if(all, [&](const Parameter& one) { return one.buffer() == buffer; });
  return found == all.end() ? nullptr : &*found;
}

void require_assignable(const WeightLayout& to, const WeightLayout& from) {
  const std::string mesh = to.placement.sharding().mesh().to_string();
  if (const std::string other = from.placement.sharding().mesh().to_string(); other != mesh)
    fail("weights on the mesh {} cannot be assigned from weights on {}", mesh, other);
  for (const Parameter& parameter : to.placement.parameters()) {
    const Parameter* source = find_parameter(from, parameter.buffer());
    if (source == nullptr || source->value.shape() != parameter.value.shape())
      fail("the weights to assign from have no {} of shape {}", parameter.name,
           parameter.value.shape().to_string());
    if (to.matrices.format_of(parameter.buffer()) == NumberFormat::kInt4)
      fail("{} has four bits, which are rounded on the host; load it from a checkpoint",
           parameter.name);
  }
  for (const Parameter& adapter : from.placement.parameters()) {
    if (adapter.is_adapter() && !adapter.is_frozen() && !find_parameter(to, adapter.buffer()))
      fail("assigning would lose the adapter {}; give both models the same adapters", adapter.name);
  }
}

// It reads `from` as the parameters, and writes `to` as the group kAssigned.
Program assignment(const WeightLayout& to, const WeightLayout& from) {
  const Sharding& sharding = to.placement.sharding();
  BufferLayouts layouts = from.placement.layouts();
  std::set<std::string> on_host = from.placement.host_buffers();
  NamedTensors values;
  for (const Parameter& parameter : to.placement.parameters()) {
    const std::string name = parameter.buffer(kAssigned);
    values[name] =
        convert(find_parameter(from, parameter.buffer())->value, parameter.value.dtype());
    layouts[name] = to.placement.layouts().at(parameter.buffer());
    if (to.placement.host_buffers().contains(parameter.buffer())) on_host.insert(name);
  }
  Partitioner devices(sharding);
  devices.lay_out_buffers(layouts);
  const Program resharding = devices.program(values);
  for (size_t i = 0; i < values.size(); ++i)
    values[resharding.output_names()[i]] = resharding.function().outputs[i];

  for (const Parameter& parameter : to.placement.parameters()) {
    const auto packed = to.matrices.packed().find(parameter.buffer());
    if (packed == to.matrices.packed().end()) continue;
    const std::string name = parameter.buffer(kAssigned);
    const MeshMask along_depth =
        layouts.at(name).only(parameter.layer_shape().only(parameter.use.inputs)).split();
    values[name] = packed_words(packed->second, values[name], sharding.mesh().group(along_depth));
  }
  return with_host_buffers(with_packed_inputs(Program(values), from.matrices.packed()), on_host);
}

}  // namespace

Program WeightLayout::reading(const Program& program) const {
  return with_host_buffers(
      matrices.packed().empty() ? program : with_packed_inputs(program, matrices.packed()),
      placement.host_buffers());
}

Program WeightLayout::program(const NamedTensors& outputs) const {
  Partitioner devices(placement.sharding());
  devices.lay_out_buffers(placement.layouts());
  return reading(devices.program(outputs));
}

std::vector<TensorSlot> Weights::slots() const {
  return layout_.placement.parameter_slots(runtime_.devices());
}

void Weights::lend(const Program& program, Buffers& borrower, const std::string& group) {
  for (const auto& [name, type] : program.buffer_types()) {
    if (!name.starts_with(group + '/')) continue;
    const std::string own = kParameterGroup + name.substr(group.size());
    if (!buffers_.contains(own)) {
      // New zeros among filled weights would pass for weights.
      if (find_parameter(layout_, own) == nullptr || version_ > 0)
        fail("a program reads {}, which these weights do not hold", name);
      buffers_[own] = runtime_.allocate(type, program.is_on_host(name));
    }
    buffer_for(buffers_, own, type);
    borrower[name] = buffers_.at(own);
  }
}

void Weights::initialize(int64_t seed) {
  if (!layout_.matrices.packed().empty())
    fail("packed weights have no initializer; load them from a checkpoint, or assign them");
  runtime_.run_once(layout_.initialization(seed), buffers_);
  note_update();
}

// Only what is lent is read, which spares decoding the layers of multi-token prediction.
void Weights::load(const Checkpoint& checkpoint, int64_t adapter_seed) {
  if (Buffers all; buffers_.empty()) {
    NamedTensors values;
    for (const Parameter& parameter : layout_.placement.parameters())
      values[parameter.buffer(kAssigned)] = parameter.value;
    lend(layout_.program(values), all);
  }
  std::vector<TensorSlot> stored = slots();
  std::erase_if(stored, [](const TensorSlot& slot) { return is_adapter_name(slot.name); });
  layout_.matrices.load(checkpoint, std::move(stored), buffers_);
  Parameters adapters = layout_.placement.parameters();
  std::erase_if(adapters, [](const Parameter& parameter) { return !parameter.is_adapter(); });
  runtime_.run_once(layout_.program(initial_values(adapters, adapter_seed)), buffers_);
  note_update();
}

void Weights::assign_from(Weights& source) {
  if (&source.runtime_ != &runtime_ || &source == this)
    fail("weights are assigned from other weights of the same runtime");
  require_assignable(layout_, source.layout_);
  const Program program = assignment(layout_, source.layout_);
  Buffers both;
  source.lend(program, both);
  for (const Parameter& parameter : layout_.placement.parameters()) {
    if (buffers_.contains(parameter.buffer()))
      both[parameter.buffer(kAssigned)] = buffers_.at(parameter.buffer());
  }
  runtime_.run_once(program, both);
  for (const Parameter& parameter : layout_.placement.parameters())
    buffers_[parameter.buffer()] = both.at(parameter.buffer(kAssigned));
  note_update();
}

}  // namespace weft
