// Layers of bare matrix products, for testing and measuring the machinery around them.
#include "weft/graph/ops.h"
#include "weft/models/blocks.h"
#include "weft/nn/axes.h"
#include "weft/nn/layers.h"

namespace weft {
namespace {

Tensor project(const Scope& scope, const std::string& name, const Tensor& x, Axis from, Dim to) {
  const Dim in = x.shape().dim(from);
  const WeightShape shape = {{in, std::string(from.name)}, {to, std::string(to.axis.name)}};
  return dot(x,
             scope.parameter(name, shape, Initializer::truncated_normal(in.size),
                             {WeightUse::Kind::kMatrix, {from}, {to.axis}, 1}),
             from);
}

}  // namespace

Tensor simple_block(const Scope& scope, const Tensor& x, const Sequence& /*sequence*/,
                    const ModelOptions& options) {
  return rename(as_mlp_hidden(project(scope, "weights", x, kEmbed, kMlp(options.embed))), kMlp,
                kEmbed);
}

Tensor simple_mlp_block(const Scope& scope, const Tensor& x, const Sequence& /*sequence*/,
                        const ModelOptions& options) {
  const Tensor hidden = as_mlp_hidden(project(scope, "ff_1", x, kEmbed, kMlp(options.mlp.width)));
  return project(scope, "ff_2", hidden, kMlp, kEmbed(options.embed));
}

}  // namespace weft
