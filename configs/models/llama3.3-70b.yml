base_emb_dim: 8192
base_mlp_dim: 28672
base_num_decoder_layers: 80
base_num_kv_heads: 8
base_num_query_heads: 64
decoder_block: llama2
enable_dropout: false
head_dim: 128
logits_via_embedding: false
mlp_activations: [silu, linear]
normalization_layer_epsilon: 1e-05
rope_max_timescale: 500000
vocab_size: 128256
