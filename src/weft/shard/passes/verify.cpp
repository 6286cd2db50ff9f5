#include "weft/base/error.h"
#include "weft/shard/passes.h"

namespace weft {
namespace {

// For each value, the mesh axes along which it may differ.
using Variation = std::unordered_map<Tensor, MeshMask, TensorHash>;
using Masks = std::vector<MeshMask>;

Masks trace(const Tensors& outputs, Variation variation);

Masks of_loop(const op::Scan& scan, Masks operands) {
  while (true) {
    Variation inputs;
    for (size_t i = 0; i < operands.size(); ++i) inputs[scan.body->inputs[i]] = operands[i];
    Masks results = trace(scan.body->outputs, std::move(inputs));
    if (scan.usual_steps) {
      for (MeshMask& result : results) result |= operands[0];
    }
    const Masks before = operands;
    for (int i = 0; i < scan.carries; ++i) results[i] = operands[scan.constants + i] |= results[i];
    if (operands == before) return results;
  }
}

Masks of_node(const Node& node, const Masks& operands) {
  if (const auto* scan = node.as<op::Scan>()) return of_loop(*scan, operands);
  MeshMask any = 0;
  for (const MeshMask mask : operands) any |= mask;
  if (const auto* index = node.as<op::DeviceIndex>()) any |= index->group.mask;
  if (const auto* part = node.as<op::Split>()) any |= part->group.mask;
  if (const auto* exchange = node.as<op::RaggedAllToAll>()) any |= exchange->group.mask;
  if (const auto* collective = node.as<op::Collective>()) {
    const bool equalizes =
        !collective->splits() && collective->kind != op::Collective::Kind::kPermute;
    any = equalizes ? any & ~collective->group.mask : any | collective->group.mask;
  }
  Masks results(node.types.size(), any);
  if (const auto* loss = node.as<op::CrossEntropy>())
    results[0] = results[1] = any & ~loss->vocab_group.mask;
  return results;
}

Masks trace(const Tensors& outputs, Variation variation) {
  for (const Tensor& first : schedule(outputs)) {
    const Masks results = of_node(first.node(), looked_up_in(variation, first.node().inputs));
    for (int i = 0; i < std::ssize(results); ++i) variation.emplace(first.sibling(i), results[i]);
  }
  return looked_up_in(variation, outputs);
}

}  // namespace

void verify_replication(const NamedTensors& outputs, const BufferLayouts& layouts,
                        const Mesh& mesh) {
  const auto split = [&](const std::string& name) { return found_or(layouts, name).split(); };
  const Program program(outputs);
  Variation inputs;
  for (size_t i = 0; i < program.input_names().size(); ++i)
    inputs[program.function().inputs[i]] = split(program.input_names()[i]);
  const Masks found = trace(program.function().outputs, std::move(inputs));
  for (size_t i = 0; i < found.size(); ++i) {
    const std::string& name = program.output_names()[i];
    if (const MeshMask stray = found[i] & ~split(name); stray != 0) {
      fail("a fault in Weft's sharding: {} could differ along {}", name,
           join(mesh.names(stray), ", "));
    }
  }
}

}  // namespace weft
