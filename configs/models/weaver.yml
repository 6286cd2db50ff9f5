base_emb_dim: 4096
base_mlp_dim: 12288
base_num_decoder_layers: 36
base_num_kv_heads: 8
base_num_query_heads: 32
decoder_block: weaver
enable_dropout: false
head_dim: 128
latent_channels: 48
logits_via_embedding: false
mlp_activations: [silu, linear]
mrope_section: [24, 20, 20]
normalization_layer_epsilon: 1e-06
patch_size: 2
qk_norm_for_diffusion: true
qk_norm_for_text: true
rope_max_timescale: 5000000
time_embed_in_channels: 256
timestep_max_period: 10000
timestep_scale: 0.001
use_mrope: true
use_multimodal: true
use_qk_norm: true
use_und_k_norm_for_gen: false
vocab_size: 151936
weaver_block_kv: 128
weaver_block_q: 128
