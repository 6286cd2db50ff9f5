base_emb_dim: 2048
base_mlp_dim: 16384
base_num_decoder_layers: 18
base_num_kv_heads: 1
base_num_query_heads: 8
decoder_block: gemma
head_dim: 256
logits_via_embedding: true
mlp_activations: [gelu, linear]
normalization_layer_epsilon: 1e-06
vocab_size: 256128
