# MaxText's 52B benchmark model, laid out for slices of v4-384.
base_config: base.yml
dataset_type: synthetic
enable_checkpointing: false
attention: flash
steps: 10
base_emb_dim: 12288
base_num_query_heads: 32
base_num_kv_heads: 32
base_mlp_dim: 49152
base_num_decoder_layers: 32
learning_rate: 1e-8
per_device_batch_size: 7
remat_policy: full
num_vocab_tiling: 8
ici_fsdp_parallelism: 192
