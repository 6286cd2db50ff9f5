attention_type: mla
base_emb_dim: 7168
base_mlp_dim: 18432
base_moe_mlp_dim: 2048
base_num_decoder_layers: 61
base_num_kv_heads: 128
base_num_query_heads: 128
beta_fast: 32
data_sharding: [[data, stage, fsdp, fsdp_transpose, expert, context]]
decoder_block: deepseek
enable_dropout: false
first_num_dense_layers: 3
kv_lora_rank: 512
logical_axis_rules:
  - [activation_batch, [data, fsdp, fsdp_transpose, expert, context]]
  - [activation_batch_attn, [data, fsdp, fsdp_transpose, expert, context]]
  - [activation_batch_moe, [data, fsdp, fsdp_transpose, expert, context]]
  - [activation_embed_and_logits_batch, [data, stage, fsdp, fsdp_transpose, expert, context]]
  - [activation_kv_batch, [data, fsdp, fsdp_transpose, expert, context]]
  - [activation_embed_and_logits_batch, [data, fsdp, fsdp_transpose, expert]]
  - [activation_norm_length, [context]]
  - [activation_norm_length_routed, [context]]
  - [activation_norm_length_moe, [context]]
  - [activation_heads, []]
  - [activation_stage, stage]
  - [embed, [fsdp]]
  - [embed_attn, [fsdp]]
  - [embed_moe, [fsdp]]
  - [embed_router, [fsdp]]
  - [embed_vocab, [fsdp, fsdp_transpose]]
  - [q_lora, [fsdp]]
  - [kv_lora, [fsdp]]
  - [layers, stage]
  - [q_lora_up_proj, [fsdp_transpose, expert]]
  - [kv_lora_up_proj, [fsdp_transpose, expert]]
  - [q_heads, [fsdp_transpose, expert]]
  - [kv_heads, [fsdp_transpose, expert]]
  - [heads, [fsdp_transpose, expert]]
  - [mlp, [fsdp_transpose, expert]]
  - [mlp_moe, [fsdp_transpose, expert]]
  - [diloco, diloco]
logits_via_embedding: false
max_position_embeddings: 163840
mesh_axes: [diloco, data, stage, fsdp, fsdp_transpose, expert, context]
mlp_activations: [silu, linear]
mscale: 1.0
normalization_layer_epsilon: 1e-06
num_experts: 256
num_experts_per_tok: 8
original_max_position_embeddings: 4096
override_logical_axis_rules: true
q_lora_rank: 1536
qk_nope_head_dim: 128
qk_rope_head_dim: 64
rope_attention_scaling: false
rope_factor: 40
rope_interleave: true
rope_max_timescale: 10000
rope_truncate: true
rope_type: yarn
routed_bias: true
routed_scaling_factor: 2.5
routed_score_func: sigmoid
shared_experts: 1
v_head_dim: 128
vocab_size: 129280
