// What llama.cpp must be told of each family, and what it takes for granted.
#include "weft/checkpoint/formats/gguf_families.h"

#include <algorithm>
#include <cmath>

#include "weft/base/log.h"
#include "weft/io/json.h"
#include "weft/nn/rope_stretch.h"

namespace weft {
namespace {

class GgufDescriber {
 public:
  GgufDescriber(const ModelOptions& model, const Json& theirs) : model_(model), theirs_(theirs) {}

  GgufForm describe() && {
    struct Row {
      Strings model_types;
      const char* architecture;
      void (GgufDescriber::*describe)();
    };
    static const std::vector<Row> kRows = {
        {{"llama", "mistral", "mixtral"}, "llama", &GgufDescriber::llama},
        {{"llama4_text"}, "llama4", &GgufDescriber::llama4},
        {{"gemma"}, "gemma", &GgufDescriber::gemma},
        {{"gemma2"}, "gemma2", &GgufDescriber::gemma2},
        {{"gemma3_text"}, "gemma3", &GgufDescriber::gemma3},
        {{"qwen2"}, "qwen2", &GgufDescriber::qwen2},
        {{"qwen3"}, "qwen3", &GgufDescriber::qwen3},
        {{"qwen3_moe"}, "qwen3moe", &GgufDescriber::qwen3},
        {{"qwen3_next"}, "qwen3next", &GgufDescriber::qwen3_next},
        {{"qwen3_5_text"}, "qwen35", &GgufDescriber::qwen3_5},
        {{"qwen3_5_moe_text"}, "qwen35moe", &GgufDescriber::qwen3_5},
        {{"gpt2"}, "gpt2", &GgufDescriber::gpt2},
        {{"olmo3"}, "olmo2", &GgufDescriber::olmo3},
        {{"gpt_oss"}, "gpt-oss", &GgufDescriber::gpt_oss},
        {{"deepseek_v2", "deepseek_v3"}, "deepseek2", &GgufDescriber::deepseek}};
    const std::string type = theirs_.at("model_type");
    const auto row = std::ranges::find_if(
        kRows, [&](const Row& known) { return contains(known.model_types, type); });
    if (row == kRows.end()) fail("decoder_block={} cannot be written as GGUF", model_.block);
    form_.architecture = row->architecture;
    sizes();
    (this->*row->describe)();
    problems_.raise_if_any(
        fmt::format("llama.cpp's {} cannot express this model", form_.architecture));
    return std::move(form_);
  }

 private:
  void require(bool holds, std::string_view key, std::string_view rule) {
    if (!holds) problems_.add("{}: {}", key, rule);
  }

  int64_t layers() const { return theirs_.value("num_hidden_layers", std::ssize(model_.layers)); }
  int64_t context() const {
    return theirs_.value("max_position_embeddings", model_.learned_positions);
  }

  void sizes() {
    put_.count("block_count", layers());
    put_.count("context_length", context());
    put_.count("vocab_size", model_.vocab);
    put_.count("embedding_length", model_.embed);
    put_.count("feed_forward_length", model_.mlp.width);
    put_.count("attention.head_count", attention_.heads);
    put_.count("attention.head_count_kv", attention_.kv_heads);
    put_.count("attention.key_length", attention_.head_dim);
    put_.count("attention.value_length", attention_.head_dim);
    const bool is_layer_norm = model_.norm_kind == NormOptions::Kind::kLayer;
    put_.real(is_layer_norm ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon",
              model_.norm_epsilon);
    if (!model_.has_experts()) return;
    put_.count("expert_count", model_.mixture.router.experts);
    put_.count("expert_used_count", model_.mixture.router.picks);
    put_.count("expert_feed_forward_length", model_.mixture.width);
  }

  void activation(const std::string& only) {
    const std::string& own = model_.mlp.activations[0];
    require((own == "swish" ? "silu" : own) == only, "mlp_activations", "it has only " + only);
  }

  static double base_of(const RopeOptions& rope) { return rope.max_timescale / rope.min_timescale; }
  static double slowing_of(const RopeOptions& rope) {
    return rope.min_timescale * rope.linear_scaling;
  }
  static bool is_unscaled(const RopeOptions& rope) {
    return slowing_of(rope) == 1 && !rope.llama3_scaling && !rope.yarn_scaling;
  }

  void rotations(const RopeOptions& rope) {
    put_.count("rope.dimension_count", model_.rotated_features);
    put_.real("rope.freq_base", base_of(rope));
    require(!rope.llama3_scaling, "rope_type", "it has no Llama 3.1 scaling");
    if (is_unscaled(rope)) return;
    put_.text("rope.scaling.type", rope.yarn_scaling ? "yarn" : "linear");
    put_.real("rope.scaling.factor", rope.yarn_scaling ? rope.stretch : slowing_of(rope));
    if (!rope.yarn_scaling) return;
    require(rope.many_turns == 32 && rope.few_turns == 1, "beta_fast, beta_slow",
            "they are always 32 and 1");
    require(rope.rounds_blend, "rope_truncate", "it is always true");
    put_.count("rope.scaling.original_context_length", std::llround(rope.first_context));
    if (rope.magnitude != yarn_magnitude(rope.stretch))
      put_.real("rope.scaling.attn_factor", rope.magnitude / yarn_magnitude(rope.stretch));
  }

  // The two Llamas take Llama 3.1's scaling as a tensor.
  void llama_rotations() {
    RopeOptions rope = model_.rope;
    const int64_t pairs = rope.llama3_scaling ? attention_.head_dim / 2 : 0;
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const double fraction = static_cast<double>(pair) / static_cast<double>(pairs);
      form_.rope_stretches.push_back(
          static_cast<float>(llama3_stretch(std::pow(base_of(rope), fraction), rope)));
    }
    rope.llama3_scaling = false;
    rotations(rope);
    form_.pairs_neighbours = true;
  }

  // Newer releases read a pattern from the file, but others would ignore it.
  void windows(int64_t period) {
    put_.count("attention.sliding_window", attention_.pattern.window);
    require(std::ssize(model_.cycle) == period, "global_attention_interval",
            fmt::format("it is always {}", period));
  }

  void require_square_attention() {
    require(attention_.heads * attention_.head_dim == model_.embed, "head_dim",
            "the query heads together must be as wide as base_emb_dim");
  }

  void llama() {
    activation("silu");
    llama_rotations();
    const int64_t window = attention_.pattern.window;
    if (window == 0 || window >= context()) return;
    put_.count("context_length", window);
    log_warning("llama.cpp's llama has no sliding window, so the file's context is {} tokens",
                window);
  }

  void llama4() {
    activation("silu");
    llama_rotations();
    put_.count("interleave_moe_layer_step", theirs_.at("interleave_moe_layer_step"));
    require(attention_.pattern.chunk == 8192, "chunk_attn_window_size", "it is always 8192");
    require(theirs_.at("no_rope_layer_interval") == 4, "nope_layer_interval", "it is always 4");
    require(attention_.tunes_temperature, "temperature_tuning", "it is always true");
    require((attention_.qk_norm == QkNorm::kNone) == (model_.mixture.router.experts == 128),
            "use_qk_norm", "it is false with 128 experts, and otherwise true");
    require(model_.has_experts(), "num_experts", "it always has experts");
  }

  void any_gemma() {
    activation("gelu");
    rotations(model_.rope);
    form_.adds_one_to_norms = true;
  }

  // It knows the 27B models by their depth, and scales their scores by another width.
  void later_gemma(int64_t layers_of_27b) {
    form_.names_post_attention = true;
    const int64_t width =
        layers() == layers_of_27b ? model_.embed / attention_.heads : attention_.head_dim;
    form_.query_scale =
        std::sqrt(static_cast<double>(width) / theirs_.at("query_pre_attn_scalar").get<double>());
    if (model_.logits_soft_cap > 0) put_.real("final_logit_softcapping", model_.logits_soft_cap);
  }

  void gemma() {
    any_gemma();
    require(model_.tied, "logits_via_embedding", "it is always true");
  }

  void gemma2() {
    gemma();
    later_gemma(46);
    put_.count("attention.sliding_window", attention_.pattern.window);
    put_.real("attn_logit_softcapping", attention_.pattern.soft_cap);
    require(attention_.pattern.soft_cap > 0, "attn_logits_soft_cap", "there is always one");
    require(model_.logits_soft_cap > 0, "final_logits_soft_cap", "there is always one");
  }

  void unscaled_windows() {
    require(is_unscaled(local_rope_), "local_rope_scaling", "layers with a window never scale");
  }

  void gemma3() {
    any_gemma();
    later_gemma(62);
    windows(6);
    unscaled_windows();
    put_.real("rope.freq_base_swa", base_of(local_rope_));
    put_.real("rope.local.freq_base", base_of(local_rope_));  // Ollama's name for it.
    require(!model_.rope.yarn_scaling, "rope_type", "it has no YaRN");
  }

  void qwen3() {
    activation("silu");
    rotations(model_.rope);
    require(theirs_.value("norm_topk_prob", true), "normalize_routed_weights", "it is always true");
  }

  void qwen2() {
    qwen3();
    require_square_attention();
  }

  void qwen3_next() {
    qwen3();
    form_.adds_one_to_norms = form_.names_post_attention = true;
    const DeltaNetOptions& net = model_.delta_net;
    put_.count("full_attention_interval", std::ssize(model_.cycle));
    put_.count("ssm.conv_kernel", net.taps);
    put_.count("ssm.state_size", net.key_features);
    put_.count("ssm.group_count", net.key_heads);
    put_.count("ssm.time_step_rank", net.value_heads);
    put_.count("ssm.inner_size", net.value_heads * net.value_features);
    if (model_.has_experts()) put_.count("expert_shared_feed_forward_length", model_.shared_width);
    require(net.key_features == net.value_features, "gdn_value_head_dim",
            "it must equal gdn_key_head_dim");
  }

  void qwen3_5() {
    qwen3_next();
    form_.tiles_value_heads = true;
    // The pairs take turns at an image's three axes, which in text all hold the position.
    const auto pairs = static_cast<int32_t>(model_.rotated_features / 2);
    put_.integers("rope.dimension_sections", {(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
  }

  void gpt2() { activation("gelu"); }

  void olmo3() {
    activation("silu");
    rotations(model_.rope);
    windows(4);
    unscaled_windows();
    require_square_attention();
    form_.names_post_attention = form_.needs_output = true;
    require(base_of(local_rope_) == base_of(model_.rope), "local_rope_max_timescale",
            "it must equal rope_max_timescale");
    require(!attention_.has_bias, "attention_bias", "it has no biases");
  }

  void gpt_oss() {
    RopeOptions rope = model_.rope;
    if (rope.yarn_scaling && !rope.rounds_blend) {
      log_warning(
          "llama.cpp may ignore rope_truncate=false, as for every GGUF file of GPT-OSS, and then "
          "turns some of RoPE's frequencies at other rates");
      put_.flag("rope.scaling.yarn_truncate", false);
      rope.rounds_blend = true;
    }
    rotations(rope);
    windows(2);
    form_.names_post_attention = form_.needs_output = true;
    require(local_rope_ == model_.rope, "local_rope_max_timescale, local_rope_scaling",
            "all its layers rotate alike");
    require(attention_.has_bias, "attention_bias", "it is always true");
    require(model_.mixture.unit.limit == 7, "mlp_activations_limit", "it is always 7");
  }

  // To llama.cpp the latent vector is one head's key and value.
  void latent_attention() {
    const LatentAttentionOptions& latent = model_.latent;
    const int64_t features = latent.plain_features + latent.rotated_features;
    put_.count("attention.head_count_kv", 1);
    put_.count("attention.key_length", latent.latent_rank + latent.rotated_features);
    put_.count("attention.value_length", latent.latent_rank);
    put_.count("attention.key_length_mla", features);
    put_.count("attention.value_length_mla", latent.value_features);
    put_.count("attention.q_lora_rank", latent.query_rank);
    put_.count("attention.kv_lora_rank", latent.latent_rank);
    require(latent.norm_epsilon == model_.norm_epsilon, "latent_norm_epsilon",
            "it must equal normalization_layer_epsilon");
    const bool is_lite =
        layers() == 26 || layers() == 27 || (layers() == 48 && model_.vocab == 128256);
    require(!is_lite || latent.query_rank == 0, "q_lora_rank", "it is 0 in models of this depth");

    const RopeOptions& rope = model_.rope;
    rotations(rope);
    require(rope.interleaved, "rope_type, rope_interleave", "it pairs neighbouring features");
    require(slowing_of(rope) == 1, "rope_linear_scaling_factor", "it has no linear scaling");
    if (!rope.yarn_scaling) return;
    // It multiplies the scores by the square of RoPE's magnitude, and of 1 + m * log(factor).
    form_.query_scale = std::pow(rope.magnitude, -2);
    const double growth = std::sqrt(latent.scale * std::sqrt(features));
    if (rope.stretch <= 1 || std::abs(growth - 1) < 1e-9) return;
    put_.real("rope.scaling.yarn_log_multiplier", (growth - 1) / std::log(rope.stretch));
    put_.real("rope.scaling.attn_factor", rope.magnitude);
  }

  void deepseek() {
    activation("silu");
    latent_attention();
    const RouterOptions& router = model_.mixture.router;
    put_.count("leading_dense_block_count", theirs_.at("first_k_dense_replace"));
    put_.count("expert_shared_count", theirs_.at("n_shared_experts"));
    put_.count("expert_gating_func", router.score == RouterOptions::Score::kSigmoid ? 2 : 1);
    put_.real("expert_weights_scale", router.scale);
    put_.flag("expert_weights_norm", theirs_.at("norm_topk_prob"));
    require(model_.shared_width > 0, "shared_experts", "there is always one");
    if (router.group_picks == router.groups) return;
    put_.count("expert_group_count", router.groups);
    put_.count("expert_group_used_count", router.group_picks);
    require(router.group_leaders == 2 && router.groups < router.experts, "n_routing_groups",
            "it ranks a group by its two best experts, as DeepSeek V3 does");
  }

  const ModelOptions& model_;
  const Json& theirs_;
  const AttentionOptions& attention_ = model_.attention;
  const RopeOptions local_rope_ = model_.local_rope.value_or(model_.rope);
  GgufForm form_;
  GgufMetadata& put_ = form_.hyperparameters;
  Problems problems_;
};

}  // namespace

GgufForm gguf_form(const ModelOptions& model, const Json& theirs) {
  return GgufDescriber(model, theirs).describe();
}

}  // namespace weft
