# MaxText's 16B benchmark model, laid out for slices of v5e-256.
base_config: base.yml
dataset_type: synthetic
enable_checkpointing: false
attention: flash
steps: 15
global_parameter_scale: 16
max_target_length: 2048
per_device_batch_size: 6
remat_policy: full
