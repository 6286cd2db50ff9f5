base_emb_dim: 3072
base_mlp_dim: 24576
base_num_decoder_layers: 28
base_num_kv_heads: 16
base_num_query_heads: 16
decoder_block: gemma
head_dim: 256
logits_via_embedding: true
mlp_activations: [gelu, linear]
normalization_layer_epsilon: 1e-06
vocab_size: 256128
