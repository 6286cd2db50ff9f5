# MaxText's 32B benchmark model, laid out for slices of v5e-256.
base_config: base.yml
dataset_type: synthetic
enable_checkpointing: false
attention: flash
steps: 15
global_parameter_scale: 32
max_target_length: 2048
per_device_batch_size: 4
remat_policy: full
