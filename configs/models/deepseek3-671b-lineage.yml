allow_split_physical_axes: true
attention_type: mla
base_emb_dim: 7168
base_mlp_dim: 18432
base_moe_mlp_dim: 2048
base_num_decoder_layers: 61
base_num_kv_heads: 128
base_num_query_heads: 128
beta_fast: 32
capacity_factor: 3.0
checkpoint_storage_concurrent_gb: 1024
compile_xla_flags: "--xla_tpu_scoped_vmem_limit_kib=65536 --xla_tpu_enable_offloading_copy_to_sparsecore=false --xla_tpu_enable_sparse_core_collective_offload_dense_all_to_all=false --xla_tpu_check_legacy_constraints_in_reduce_scatter_legalizer=false --xla_tpu_sparse_core_all_gather_offload_min_size_in_bytes=500000 --xla_all_gather_latency_bound_threshold_in_bytes=1000000 --xla_tpu_pipeline_memory_host_transfers=false --xla_tpu_enable_data_parallel_all_reduce_opt=false --xla_tpu_dcn_all_reduce_combiner_threshold_bytes=134217728 --xla_tpu_dvfs_p_state=7 --xla_tpu_enable_sparse_core_collective_offload_ragged_all_to_all=false --xla_tpu_enable_async_ragged_all_to_all=true --xla_tpu_force_async_all_to_all=true"
data_sharding: [[dcn, x, y, z], [core]]
dcn_parallelism: [-1, 1, 1, 1, 1]
decoder_block: deepseek
enable_dropout: false
enable_single_replica_ckpt_restoring: false
eval_cache_prefill_in_background: true
eval_per_device_batch_size: 1
first_num_dense_layers: 3
float32_gate_logits: true
ici_parallelism: [1, 8, 8, 8, 2]
kv_lora_rank: 512
lineage_quantization: fp8_full
load_balance_loss_weight: 0.01
logical_axis_rules:
  - [embed, [x, y, z, core]]
  - [embed_vocab, [x, y, z, core]]
  - [embed_attn, [x, y, z, core]]
  - [q_lora, [x, y, z]]
  - [kv_lora, [x, y, z]]
  - [exp, [x, core]]
  - [expert_only, [x, core]]
  - [embed_moe, [y, z]]
  - [embed_router, [y, z]]
  - [activation_batch, [dcn, x, y, z]]
  - [activation_batch_attn, [x, y, z]]
  - [activation_batch_moe, [x, y]]
  - [activation_length, [core]]
  - [activation_norm_length, [core]]
  - [activation_norm_length_routed, [core]]
  - [activation_exp, [x, core]]
  - [activation_embed_and_logits_batch, [dcn, x, y, z]]
  - [activation_embed_and_logits_batch_sequence, [dcn, x, y, z, core]]
  - [activation_kv_batch, [dcn, x, y, z]]
logits_via_embedding: false
max_position_embeddings: 163840
mesh_axes: [dcn, x, y, z, core]
mlp_activations: [silu, linear]
moe_use_megatron_seq_aux_loss: true
mscale: 1.0
mtp_num_layers: 1
mtp_reuse_input_embedding: true
n_routing_groups: 8
normalization_layer_epsilon: 1e-06
num_experts: 256
num_experts_per_tok: 8
num_vocab_tiling: 1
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
routed_bias_update_rate: 0.001
routed_scaling_factor: 2.5
routed_score_func: sigmoid
sa_k_layout: "SEQ_MINOR"
sa_q_layout: "SEQ_MINOR"
sa_v_layout: "HEAD_DIM_MINOR"
shard_mode: explicit
sharding_tolerance: 1.0
shared_experts: 1
topk_routing_group: 4
use_lineage: true
use_stream_chunking: true
v_head_dim: 128
vocab_size: 129280
warm_eval_input_reshard_before_run_start: true
warmup_programs_in_init: true
