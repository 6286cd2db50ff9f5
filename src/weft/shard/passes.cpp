#include "weft/shard/passes.h"

#include "weft/graph/ragged_exchange.h"

namespace weft {

Program device_program(const NamedTensors& outputs, const BufferLayouts& layouts, const Mesh& mesh,
                       const Target& target) {
  Program program(outputs);
  if (mesh.devices() == 1) return program;
  verify_replication(outputs, layouts, mesh);
  const Function plain =
      rewrite_all(program.function(), [&](const Node& node, const Tensors& inputs) {
        const auto* exchange = node.as<op::RaggedAllToAll>();
        if (exchange != nullptr && !target.has_ragged_all_to_all)
          return Tensors{padded_all_to_all(*exchange, inputs)};
        // Vary matters only to differentiation.
        return node.is<op::Vary>() ? inputs : emit(node.op, inputs);
      });
  Function finished = expand_rings(plain);
  if (target.prefetches_gathers) finished = prefetch_gathers(finished);
  if (target.buckets_collectives) finished = bucket_collectives(finished);
  return program.with_outputs(finished.outputs);
}

}  // namespace weft
