# TPU v5e, from Google Cloud's figures. The memory is what libtpu lets a program use, and the
# vector rate follows from the clock.
name: v5e
platform: tpu
memory_gib: 15.748
host_memory_gib: 44
memory_gb_per_second: 819
matrix_teraflops: 197
exact_teraflops: 33
vector_teraops: 6.1
matrix_tile: 128
launch_microseconds: 1
overlaps_sums: false
torus_axes: 2
ring_multiple: 16
link_gb_per_second: 50
network_gb_per_second: 3.125
host_gb_per_second: 16

# Fitted to MaxText's published runs on this chip.
matrix_efficiency: 0.869
attention_efficiency: 0.668
memory_efficiency: 0.767
link_efficiency: 0.886
interference: 0.090
straggling: 0.118
