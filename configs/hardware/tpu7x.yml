# TPU7x (Ironwood), from Google Cloud's figures. The memory is what libtpu lets a program use, and the
# vector rate follows from the clock.
name: tpu7x
platform: tpu
devices_per_chip: 2
die_gb_per_second: 600
memory_gib: 189.476
host_memory_gib: 223
memory_gb_per_second: 7380
matrix_teraflops: 2307
exact_teraflops: 384
vector_teraops: 18
matrix_tile: 256
launch_microseconds: 1
torus_axes: 3
ring_multiple: 4
link_gb_per_second: 100
network_gb_per_second: 12.5
host_gb_per_second: 64

# Borrowed from the fit to all TPUs; no run on this chip has tested them.
matrix_efficiency: 0.860
attention_efficiency: 0.664
memory_efficiency: 0.765
link_efficiency: 0.886
interference: 0.090
straggling: 0.123
