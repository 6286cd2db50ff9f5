# Gives SmolLM2-135M-Instruct a name and a trade, with LoRA. Run it from the repository's root.
base_config: base.yml
base_output_directory: runs
run_name: shuttle
load_parameters_path: hf://HuggingFaceTB/SmolLM2-135M-Instruct
grain_train_files: configs/examples/chat.jsonl
dtype: float32

use_sft: true
lora:
  enable_lora: true

max_target_length: 256
per_device_batch_size: 2
num_epoch: 12
steps: 40
learning_rate: 1e-3
