# Trains a small model for 20 steps on one device and on two, with and without recomputation.
config: ../examples/small.yml
keys:
  dataset_type: synthetic
  enable_checkpointing: false
  steps: 20
models:
  - name: small
topologies: [cpu-1, cpu-2]
overrides:
  kept: {remat_policy: none}
  recomputed: {remat_policy: full}
bq_enable: false
bq_db_project: my-project
bq_db_dataset: benchmarks
