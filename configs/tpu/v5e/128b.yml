# MaxText's 128B benchmark model, laid out for slices of v5e-256.
base_config: base.yml
dataset_type: synthetic
enable_checkpointing: false
attention: flash
steps: 15
global_parameter_scale: 128
max_target_length: 2048
per_device_batch_size: 1
remat_policy: qkv_proj_offloaded
ici_fsdp_parallelism: 16
ici_tensor_parallelism: 16
