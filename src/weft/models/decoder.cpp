#include "weft/models/decoder.h"

#include <cmath>

#include "weft/base/error.h"
#include "weft/graph/ops.h"
#include "weft/models/blocks.h"
#include "weft/nn/axes.h"
#include "weft/nn/layers.h"

namespace weft {
namespace {

Block& block_named(const std::string& name) {
  if (name == "llama2" || name == "mistral") return llama_block;
  if (name == "default") return parallel_block;
  if (name == "simple") return simple_block;
  if (name == "simple_mlp") return simple_mlp_block;
  fail("decoder_block={} is not supported yet", name);
}

}  // namespace

DecoderOutputs trace_decoder(const ModelOptions& options, const DecoderInputs& inputs) {
  DecoderOutputs out;
  const Scope root(out.variables, inputs.dropout, options.precision);
  const DType activations = options.precision.activations;
  const Scope scope = root / "decoder";
  const WeightDim embed = {kEmbed(options.embed), "embed_vocab|embed"};
  const WeightDim vocab = {kVocab(options.vocab), "vocab"};

  const Tensor embedding = (root / "token_embedder")
                               .computing_in(options.tied ? options.logits_operands : activations)
                               .parameter("embedding", {vocab, embed}, Initializer::normal(1));
  Sequence sequence = {inputs.places, {}, inputs.cache};
  if (options.has_attention()) {
    sequence.rotary =
        rotary_table(inputs.places.positions, options.attention.head_dim, options.rope);
  }
  const Tensor embedded = take(convert(embedding, activations), kVocab, inputs.tokens);
  Tensor x = scope.dropout("embedded", as_residual(embedded));
  x = scope.stack("layers", options.layers, inputs.remat, x,
                  [&](const Scope& layer, const Tensor& in) {
                    return as_residual(block_named(options.block)(layer, in, sequence, options));
                  });
  x = scope.dropout("final", norm(scope / "decoder_norm", as_residual(x), options.norm_epsilon));
  x = with_logical_axes(x, {{kBatch, "activation_embed_and_logits_batch|activation_batch"},
                            {kLength, "activation_length"}});

  if (options.tied && options.scales_tied_logits) x = widened(x) / std::sqrt(options.embed);
  out.hidden = convert(x, options.logits_operands);
  out.projection = options.tied ? embedding
                                : (scope / "logits_dense")
                                      .computing_in(options.logits_operands)
                                      .parameter("kernel", {embed, vocab},
                                                 Initializer::truncated_normal(options.embed));
  return out;
}

Parameters parameters_of(const ModelOptions& options) {
  const Tensor one_token = zeros({DType::kInt32, {kBatch(1), kLength(1)}});
  return trace_decoder(options, {one_token, {one_token, one_token}}).variables.parameters;
}

}  // namespace weft
