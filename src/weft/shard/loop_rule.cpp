// A carried value has the layout that the body labels it with, or else the one that it enters with.
// A stack is whole along the loop's axis.
#include "weft/graph/loop.h"
#include "weft/shard/operation_rules.h"
#include "weft/shard/passes.h"

namespace weft {

void partition_loop(Partitioner& outer, const Tensor& first) {
  const auto& scan = std::get<op::Scan>(first.node().op);
  const Function& body = *scan.body;
  const Tensors& in = first.node().inputs;
  std::vector<Layout> layouts;
  for (size_t i = 0; i < in.size(); ++i)
    layouts.push_back(outer.layout_of(in[i]).only(body.inputs[i].shape()));
  for (int i = 0; i < scan.carries; ++i) {
    if (const std::optional<Layout> labelled = outer.labelled(body.outputs[i]))
      layouts[scan.constants + i] = *labelled;
  }
  Tensors parts;
  for (size_t i = 0; i < in.size(); ++i) parts.push_back(outer.varied_part(in[i], layouts[i]));

  Loop loop(scan.steps, scan.remat, scan.reverse);
  Partitioner inner(outer.sharding(), outer.microbatch());
  parts = loop.enter_like(scan, parts);
  for (size_t i = 0; i < in.size(); ++i)
    inner.bind(body.inputs[i], parts[i], layouts[i], outer.varying(in[i]));
  inner.partition(body.outputs);
  std::vector<Layout> result_layouts;
  Tensors results;
  for (int i = 0; i < std::ssize(body.outputs); ++i) {
    const Tensor& output = body.outputs[i];
    const bool is_carried = i < scan.carries;
    result_layouts.push_back(is_carried ? layouts[scan.constants + i]
                                        : inner.layout_of(output).only(output.shape()));
    results.push_back(inner.part(output, result_layouts[i]));
  }
  results = loop.finish_like(scan, parts, results);
  if (outer.sharding().target().merges_projections) results = merge_projections(results);
  for (int i = 0; i < std::ssize(results); ++i)
    outer.bind(first.sibling(i), results[i], result_layouts[i]);
}

}  // namespace weft
