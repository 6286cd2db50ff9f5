base_emb_dim: 5120
base_mlp_dim: 13824
base_num_decoder_layers: 40
base_num_kv_heads: 40
base_num_query_heads: 40
decoder_block: llama2
enable_dropout: false
head_dim: 128
logical_axis_rules:
  - [norm, fsdp]
logits_via_embedding: false
mlp_activations: [silu, linear]
normalization_layer_epsilon: 1e-05
vocab_size: 32000
