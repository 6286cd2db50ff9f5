# A100 SXM 80 GB in machines of eight, with a network card for each, from NVIDIA's figures.
# The memory is the 90% that a job takes.
name: a100
platform: cuda
compute_capability: 8
memory_gib: 71.20
host_memory_gib: 232
memory_gb_per_second: 2039
matrix_teraflops: 312
float32_teraflops: 156
exact_teraflops: 19.5
vector_teraops: 9.75
matrix_tile: 16
launch_microseconds: 4
node_chips: 8
link_gb_per_second: 300
network_gb_per_second: 25
host_gb_per_second: 32
hop_microseconds: 5

# Borrowed from the fit to all TPUs; no run on this chip has tested them.
matrix_efficiency: 0.860
attention_efficiency: 0.664
memory_efficiency: 0.765
link_efficiency: 0.886
interference: 0.090
straggling: 0.123
