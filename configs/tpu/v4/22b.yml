# MaxText's 22B benchmark model, laid out for slices of v4-128.
base_config: base.yml
dataset_type: synthetic
enable_checkpointing: false
attention: flash
steps: 10
base_emb_dim: 6144
base_num_query_heads: 24
base_num_kv_heads: 24
base_mlp_dim: 24576
base_num_decoder_layers: 48
per_device_batch_size: 13
remat_policy: full
num_vocab_tiling: 8
ici_fsdp_parallelism: 64
