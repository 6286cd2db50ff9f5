base_emb_dim: 4096
base_mlp_dim: 11008
base_num_decoder_layers: 32
base_num_kv_heads: 32
base_num_query_heads: 32
decoder_block: llama2
enable_dropout: false
head_dim: 128
logical_axis_rules:
  - [norm, fsdp]
logits_via_embedding: false
mlp_activations: [silu, linear]
normalization_layer_epsilon: 1e-05
vocab_size: 32000
