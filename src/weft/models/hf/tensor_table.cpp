#include "weft/models/hf/tensor_table.h"

#include <fmt/format.h>

#include <cmath>

namespace weft {

using Arrangement = TensorPair::Arrangement;

void TensorTable::enter(const std::string& stack, const std::string& their_stack,
                        int64_t layer_step, int64_t first_layer) {
  layer_ = {.name = "decoder." + stack + "_*.",
            .their_name = their_stack + ".*.",
            .layer_step = layer_step,
            .first_layer = first_layer};
}

TensorPair& TensorTable::add(const std::string& name, const std::string& their_name, int input_axes,
                             Arrangement arrangement) {
  TensorPair& pair = pairs_.emplace_back(layer_);
  pair.name += name;
  pair.their_name += their_name;
  pair.input_axes = input_axes;
  pair.arrangement = arrangement;
  return pair;
}

void TensorTable::norm(const std::string& name, const std::string& their_name, double scale) {
  add(name + ".bias", their_name + ".bias").scale = scale;
  TensorPair& pair = add(name + ".scale", their_name + ".weight");
  pair.scale = scale;
  pair.offset = their_one_ * scale - (model_.norm_kind == NormOptions::Kind::kRms ? 0 : 1);
}

void TensorTable::pre_norms() {
  norm("pre_self_attention_layer_norm", "input_layernorm");
  norm("post_self_attention_layer_norm", "post_attention_layernorm");
}

// Where MaxText does not scale the scores, that goes into the query weights.
void TensorTable::attention(const std::string& name, double their_scale) {
  const AttentionOptions& options = model_.attention;
  const double query_scale = (their_scale == 0 ? 1 / std::sqrt(options.head_dim) : their_scale) /
                             options.scale.value_or(1);
  for (const std::string_view role : {"query", "key", "value"}) {
    const std::string ours = fmt::format("{}.{}", name, role);
    const std::string theirs = fmt::format("self_attn.{}_", role[0]);
    const size_t first = pairs_.size();
    add(ours + ".kernel", theirs + "proj.weight", 1).scale = role == "query" ? query_scale : 1;
    add(ours + ".bias", theirs + "proj.bias", 0, Arrangement::kInputsFirst).scale =
        pairs_[first].scale;
    norm(ours + "_norm", theirs + "norm");
    for (size_t i = first; i < pairs_.size(); ++i) {
      pairs_[i].is_rotated = role != "value";
      pairs_[i].is_query = role == "query" && i < first + 2;
    }
  }
  add(name + ".out.kernel", "self_attn.o_proj.weight", options.gates_output ? 1 : 2);
  add(name + ".out.bias", "self_attn.o_proj.bias");
  add(name + ".sinks", "self_attn.sinks");
}

void TensorTable::mlp(const std::string& name, const std::string& their_name) {
  add(name + ".wi_0.kernel", their_name + ".gate_proj.weight", 1);
  add(name + ".wi_1.kernel", their_name + ".up_proj.weight", 1);
  add(name + ".wo.kernel", their_name + ".down_proj.weight", 1);
}

void TensorTable::experts(const std::string& name, const std::string& their_name,
                          const Strings& parts) {
  add(name + ".gate.kernel", their_name + ".gate.weight", 1);
  auto part = parts.begin();
  for (const char* kernel : {".wi_0", ".wi_1", ".wo"})
    add(name + kernel, fmt::format("{}.experts.#.{}.weight", their_name, *part++), 1,
        Arrangement::kEachExpert);
}

void TensorTable::fused_experts(const std::string& name, const std::string& their_name,
                                Arrangement arrangement) {
  add(name + ".gate.kernel", their_name + ".router.weight", 1);
  add(name + ".gate.bias", their_name + ".router.bias");
  for (const char* suffix : {"", "_bias"}) {
    for (const int part : {0, 1})
      add(fmt::format("{}.wi_{}{}", name, part, suffix),
          their_name + ".experts.gate_up_proj" + suffix, 0, arrangement)
          .part = part;
    add(name + ".wo" + suffix, their_name + ".experts.down_proj" + suffix);
  }
}

// The last norm makes up for whatever else would scale tied logits.
std::vector<TensorPair> TensorTable::finish(double embedding_scale, const std::string& embedding,
                                            const std::string& last_norm) {
  layer_ = {};
  add("token_embedder.embedding", embedding + ".weight").scale = embedding_scale;
  norm("decoder.decoder_norm", last_norm,
       model_.tied ? (model_.scales_tied_logits ? std::sqrt(model_.embed) : 1) / embedding_scale
                   : 1);
  add("decoder.logits_dense.kernel", "lm_head.weight", 1);
  return std::move(pairs_);
}

}  // namespace weft
