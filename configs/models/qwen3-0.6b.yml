base_emb_dim: 1024
base_mlp_dim: 3072
base_num_decoder_layers: 28
base_num_kv_heads: 8
base_num_query_heads: 16
decoder_block: qwen3
enable_dropout: false
head_dim: 128
logits_via_embedding: true
mlp_activations: [silu, linear]
normalization_layer_epsilon: 1e-06
normalize_embedding_logits: false
rope_max_timescale: 1000000
tokenizer_type: huggingface
use_qk_norm: true
vocab_size: 151936
