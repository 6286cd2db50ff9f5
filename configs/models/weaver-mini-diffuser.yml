base_emb_dim: 4096
base_mlp_dim: 12288
base_num_decoder_layers: 36
base_num_kv_heads: 8
base_num_query_heads: 32
decoder_block: weaver
enable_dropout: false
head_dim: 128
logits_via_embedding: false
mlp_activations: [silu, linear]
mrope_section: [24, 20, 20]
normalization_layer_epsilon: 1e-06
rope_max_timescale: 5000000
use_mrope: true
use_multimodal: true
use_qk_norm: true
vocab_size: 151936
