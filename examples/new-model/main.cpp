// Weft with one more model, decoder_block=sandwich, whose layers have an MLP on each side of
// attention. Every command, mesh and back end works with it.
#include "weft/cli/command_line.h"
#include "weft/models/family.h"

namespace weft {
namespace {

void configure(ModelKeys& keys, ModelOptions& model) {
  configure_attention(keys, model);
  scale_scores(model);
}

Tensor layer(const Scope& scope, const Tensor& input, const Sequence& sequence,
             const ModelOptions& model) {
  Tensor x = input;
  const auto normed = [&](const char* name) { return norm(scope / name, x, model.norm()); };
  x = x + mlp(scope / "first_mlp", normed("first_norm"), model.mlp);
  x = x + self_attention(scope / "attention", normed("attention_norm"), sequence, model.attention);
  return x + mlp(scope / "last_mlp", normed("last_norm"), model.mlp);
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  weft::add_family({"sandwich", weft::configure, weft::layer});
  return weft::run_command_line(argc, argv);
}
