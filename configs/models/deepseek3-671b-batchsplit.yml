attention_type: mla
base_emb_dim: 7168
base_mlp_dim: 18432
base_moe_mlp_dim: 2048
base_num_decoder_layers: 61
base_num_kv_heads: 128
base_num_query_heads: 128
beta_fast: 32
data_sharding: [[data, fsdp, expert, context]]
decoder_block: deepseek
enable_dropout: false
first_num_dense_layers: 3
kv_lora_rank: 512
logical_axis_rules:
  - [activation_batch, [data, fsdp, expert, context]]
  - [activation_batch_attn, [data, fsdp, expert, context]]
  - [activation_batch_moe, [data, fsdp, expert, context]]
  - [activation_embed_and_logits_batch, [data, fsdp, expert, context]]
  - [activation_kv_batch, [data, fsdp, expert, context]]
  - [activation_norm_length, []]
  - [activation_norm_length_routed, []]
  - [activation_norm_length_moe, []]
  - [activation_heads, []]
  - [embed, [fsdp]]
  - [embed_attn, [fsdp]]
  - [embed_moe, [fsdp]]
  - [embed_router, [fsdp]]
  - [embed_vocab, [fsdp]]
  - [embed_no_exp, [fsdp]]
  - [embed_no_exp_moe, [fsdp]]
  - [q_lora, [fsdp]]
  - [kv_lora, [fsdp]]
  - [q_lora_up_proj, []]
  - [kv_lora_up_proj, []]
  - [q_heads, []]
  - [kv_heads, []]
  - [heads, []]
  - [mlp, []]
  - [expert_only, [expert]]
logits_via_embedding: false
max_position_embeddings: 163840
mesh_axes: [data, fsdp, expert, context]
mlp_activations: [silu, linear]
mscale: 1.0
n_routing_groups: 8
normalization_layer_epsilon: 1e-06
num_experts: 256
num_experts_per_tok: 8
original_max_position_embeddings: 4096
override_logical_axis_rules: true
q_lora_rank: 1536
qk_nope_head_dim: 128
qk_rope_head_dim: 64
remove_size_one_mesh_axis_from_type: false
rope_attention_scaling: false
rope_factor: 40
rope_interleave: true
rope_max_timescale: 10000
rope_truncate: true
rope_type: yarn
routed_bias: true
routed_scaling_factor: 2.5
routed_score_func: sigmoid
shard_mode: explicit
shared_experts: 1
topk_routing_group: 4
use_batch_split_schedule: true
v_head_dim: 128
vocab_size: 129280
