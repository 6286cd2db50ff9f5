base_emb_dim: 2048
base_mlp_dim: 768
base_moe_mlp_dim: 768
base_num_decoder_layers: 48
base_num_kv_heads: 4
base_num_query_heads: 32
decoder_block: qwen3_moe
enable_dropout: false
head_dim: 128
mlp_activations: [silu, linear]
norm_topk_prob: true
normalization_layer_epsilon: 1e-06
num_experts: 128
num_experts_per_tok: 8
rope_max_timescale: 10000000
use_qk_norm: true
vocab_size: 151936
