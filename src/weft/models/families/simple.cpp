// Layers of bare matmuls, for testing and measuring the machinery around them.
#include "weft/models/family.h"

namespace weft {
namespace {

void configure(ModelKeys& /*keys*/, ModelOptions& model) { model.has_attention = false; }

Tensor project(const Scope& scope, const std::string& name, const Tensor& x, Axis from, Dim to) {
  const Dim in = x.shape().dim(from);
  const WeightShape shape = {{in, std::string(from.name)}, {to, std::string(to.axis.name)}};
  return dot(x,
             scope.parameter(name, shape, Initializer::truncated_normal(in.size),
                             {WeightUse::Kind::kMatrix, {from}, {to.axis}, 1}),
             from);
}

Tensor one_matmul(const Scope& scope, const Tensor& x, const Sequence& /*sequence*/,
                  const ModelOptions& model) {
  return rename(as_mlp_hidden(project(scope, "weights", x, kEmbed, kMlp(model.embed))), kMlp,
                kEmbed);
}

Tensor two_matmuls(const Scope& scope, const Tensor& x, const Sequence& /*sequence*/,
                   const ModelOptions& model) {
  const Tensor hidden = as_mlp_hidden(project(scope, "ff_1", x, kEmbed, kMlp(model.mlp.width)));
  return project(scope, "ff_2", hidden, kMlp, kEmbed(model.embed));
}

}  // namespace

Families simple_families() {
  return {{"simple", configure, one_matmul}, {"simple_mlp", configure, two_matmuls}};
}

}  // namespace weft
