# TPU v5p, from Google Cloud's figures. The memory is what libtpu lets a program use, and the
# vector rate follows from the clock.
name: v5p
platform: tpu
memory_gib: 95.73
host_memory_gib: 104
memory_gb_per_second: 2765
matrix_teraflops: 459
exact_teraflops: 76
vector_teraops: 14.3
matrix_tile: 128
launch_microseconds: 1
torus_axes: 3
ring_multiple: 4
link_gb_per_second: 100
network_gb_per_second: 6.25
host_gb_per_second: 16

# Fitted to MaxText's published runs on this chip.
matrix_efficiency: 0.887
attention_efficiency: 0.671
memory_efficiency: 0.769
link_efficiency: 0.890
interference: 0.089
straggling: 0.152
