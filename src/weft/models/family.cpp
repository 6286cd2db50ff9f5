#include "weft/models/family.h"

#include <algorithm>

#include "weft/config/added_choice.h"

namespace weft {

// The build writes it, from NAME_families() of each file families/NAME.cpp.
std::vector<Families> families_by_file();

namespace {

Families& known_families() {
  static Families known = [] {
    Families all;
    for (Families& more : families_by_file()) std::ranges::move(more, std::back_inserter(all));
    return all;
  }();
  return known;
}

Tensor routed_and_shared(const Scope& scope, const Tensor& x, const Sequence& sequence,
                         const ModelOptions& model) {
  Tensor routed = mixture_of_experts(scope / "MoeBlock_0", x, sequence, model.mixture);
  if (model.shared_width == 0) return routed;
  return routed + mlp(scope / "shared_experts", x, {model.shared_width, model.mlp.activations});
}

}  // namespace

const Families& all_families() { return known_families(); }

void add_family(Family family) {
  add_choice("decoder_block", family.block);
  known_families().push_back(std::move(family));
}

const Family& family_of(const std::string& block) {
  const auto found = std::ranges::find(all_families(), block, &Family::block);
  if (found == all_families().end()) fail("decoder_block={} is not supported yet", block);
  return *found;
}

Tensor pre_norm_layer(const Scope& scope, const Tensor& x, const Sequence& sequence,
                      const ModelOptions& model, const PreNormLayer& form) {
  const Tensor normed = norm(scope / "pre_self_attention_layer_norm", x, model.norm());
  const Scope mixer = scope / form.attention;
  const Tensor attended =
      x + (model.latent.heads > 0 ? latent_attention(mixer, normed, sequence, model.latent)
                                  : self_attention(mixer, normed, sequence, model.attention));
  const Tensor hidden = norm(scope / "post_self_attention_layer_norm", attended, model.norm());
  const Scope moe = scope / form.experts;
  Tensor y = !model.kind.has_experts   ? mlp(scope / "mlp", hidden, model.mlp)
             : form.has_shared_experts ? routed_and_shared(moe, hidden, sequence, model)
                                       : mixture_of_experts(moe, hidden, sequence, model.mixture);
  if (model.norms_mlp_output) y = norm(scope / "post_ffw_norm", y, model.norm());
  return scope.dropout("output", attended + y);
}

}  // namespace weft
