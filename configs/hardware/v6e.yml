# TPU v6e (Trillium), from Google Cloud's figures. The memory is what libtpu lets a program use, and the
# vector rate follows from the clock.
name: v6e
platform: tpu
memory_gib: 31.242
host_memory_gib: 167
memory_gb_per_second: 1638
matrix_teraflops: 918
exact_teraflops: 153
vector_teraops: 7.2
matrix_tile: 256
launch_microseconds: 1
torus_axes: 2
ring_multiple: 16
link_gb_per_second: 100
network_gb_per_second: 12.5
host_gb_per_second: 32

# Fitted to MaxText's published runs on this chip.
matrix_efficiency: 0.859
attention_efficiency: 0.663
memory_efficiency: 0.765
link_efficiency: 0.886
interference: 0.090
straggling: 0.123
