# A Llama of 27 million parameters. Add grain_train_files, tokenizer_path and run_name.
base_config: base.yml
base_output_directory: runs

vocab_size: 8192
base_emb_dim: 512
base_num_decoder_layers: 6
base_num_query_heads: 8
base_num_kv_heads: 4
head_dim: 64
base_mlp_dim: 1536
dtype: float32

max_target_length: 1024
per_device_batch_size: 2
steps: 2000
learning_rate: 1e-3
checkpoint_period: 200
max_num_checkpoints_to_keep: 2
