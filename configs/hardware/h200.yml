# H200 SXM in machines of eight, with a network card for each, from NVIDIA's figures.
# The memory is the 90% that a job takes.
name: h200
platform: cuda
compute_capability: 9
memory_gib: 125.10
host_memory_gib: 232
memory_gb_per_second: 4800
matrix_teraflops: 989
float32_teraflops: 494.5
exact_teraflops: 67
vector_teraops: 33.5
matrix_tile: 16
launch_microseconds: 4
node_chips: 8
link_gb_per_second: 450
network_gb_per_second: 50
host_gb_per_second: 64
hop_microseconds: 5

# Borrowed from the fit to all TPUs; no run on this chip has tested them.
matrix_efficiency: 0.860
attention_efficiency: 0.664
memory_efficiency: 0.765
link_efficiency: 0.886
interference: 0.090
straggling: 0.123
