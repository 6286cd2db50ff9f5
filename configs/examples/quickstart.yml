# The model that scripts/quickstart trains. Paths are relative to the repository.
base_config: base.yml
base_output_directory: runs
run_name: quickstart
log_config: false

grain_train_files: runs/quickstart/train.txt
grain_eval_files: runs/quickstart/eval.txt
tokenizer_path: runs/quickstart/tokenizer.model
num_epoch: 100

vocab_size: 2048
base_emb_dim: 96
base_num_decoder_layers: 3
base_num_query_heads: 3
base_num_kv_heads: 3
head_dim: 32
base_mlp_dim: 256
dtype: float32

max_target_length: 128
per_device_batch_size: 8
steps: 600
learning_rate: 6e-3
warmup_steps_fraction: 0.05
eval_interval: 200
save_checkpoint_on_start: false
