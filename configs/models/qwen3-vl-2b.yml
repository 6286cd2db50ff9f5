base_emb_dim: 2048
base_mlp_dim: 6144
base_num_decoder_layers: 28
base_num_kv_heads: 8
base_num_query_heads: 16
decoder_block: qwen3
deepstack_visual_indexes_for_vit: [5, 11, 17]
enable_dropout: false
head_dim: 128
hidden_size_for_vit: 1024
image_size_for_vit: 768
intermediate_size_for_vit: 4096
logits_via_embedding: true
mlp_activations: [silu, linear]
mrope_section: [24, 20, 20]
normalization_layer_epsilon: 1e-06
normalize_embedding_logits: false
num_attention_heads_for_vit: 16
num_channels_for_vit: 3
num_hidden_layers_for_vit: 24
num_position_embeddings_for_vit: 2304
out_hidden_size_for_vit: 2048
patch_size_for_vit: 16
rope_max_timescale: 5000000
spatial_merge_size_for_vit: 2
temporal_patch_size_for_vit: 2
use_mrope: true
use_multimodal: true
use_qk_norm: true
vision_encoder_block: qwen3_vl
vocab_size: 151936
