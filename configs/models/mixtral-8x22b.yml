base_emb_dim: 6144
base_mlp_dim: 16384
base_moe_mlp_dim: 16384
base_num_decoder_layers: 56
base_num_kv_heads: 8
base_num_query_heads: 48
decoder_block: mixtral
enable_dropout: false
head_dim: 128
logits_via_embedding: false
mlp_activations: [silu, linear]
normalization_layer_epsilon: 1e-05
num_experts: 8
num_experts_per_tok: 2
rope_max_timescale: 1000000
vocab_size: 32768
