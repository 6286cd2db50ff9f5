attn_logits_soft_cap: 50.0
base_emb_dim: 2304
base_mlp_dim: 9216
base_num_decoder_layers: 13
base_num_kv_heads: 4
base_num_query_heads: 8
decoder_block: gemma2
final_logits_soft_cap: 30.0
head_dim: 256
logits_via_embedding: true
mlp_activations: [gelu, linear]
normalization_layer_epsilon: 1e-06
sliding_window_size: 4096
use_post_attn_norm: true
use_post_ffw_norm: true
vocab_size: 256128
