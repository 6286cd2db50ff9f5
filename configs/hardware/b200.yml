# B200 in machines of eight, with a network card for each, from NVIDIA's figures.
# The memory is the 90% that a job takes.
name: b200
platform: cuda
compute_capability: 10
memory_gib: 160.20
host_memory_gib: 232
memory_gb_per_second: 7700
matrix_teraflops: 2250
float32_teraflops: 1125
exact_teraflops: 75
vector_teraops: 37.5
matrix_tile: 16
launch_microseconds: 4
node_chips: 8
link_gb_per_second: 900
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
