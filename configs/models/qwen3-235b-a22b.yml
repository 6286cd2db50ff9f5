base_emb_dim: 4096
base_mlp_dim: 1536
base_moe_mlp_dim: 1536
base_num_decoder_layers: 94
base_num_kv_heads: 4
base_num_query_heads: 64
decoder_block: qwen3_moe
enable_dropout: false
head_dim: 128
load_balance_loss_weight: 0.001
mlp_activations: [silu, linear]
norm_topk_prob: true
normalization_layer_epsilon: 1e-06
num_experts: 128
num_experts_per_tok: 8
rope_max_timescale: 5000000
use_qk_norm: true
vocab_size: 151936
