base_emb_dim: 4096
base_mlp_dim: 14336
base_num_decoder_layers: 32
base_num_kv_heads: 8
base_num_query_heads: 32
decoder_block: mistral
enable_dropout: false
head_dim: 128
logits_via_embedding: false
mlp_activations: [silu, linear]
normalization_layer_epsilon: 1e-05
rope_max_timescale: 1000000
vocab_size: 32000
