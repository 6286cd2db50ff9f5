#pragma once

#include <span>

#include "weft/backend/backend.h"
#include "weft/base/function_ref.h"
#include "weft/shard/placement.h"

// Copies between a device's piece of a tensor and a block of that tensor in host memory, where the
// two overlap.
namespace weft {

// From a stored type to float32. `bytes` may be the end of `values` itself.
void widen(DType dtype, const std::byte* bytes, std::span<float> values);

// Gives each run's byte offsets in `a` and in `b`, and its length, were both of float32.
void for_each_common_run(const Box& a, const Box& b,
                         FunctionRef<void(int64_t, int64_t, int64_t)> visit);

// Cuts a box along an axis, into parts of at most so many bytes of float32, or of one index.
void for_each_slice(const Box& box, size_t axis, int64_t bytes,
                    FunctionRef<void(const Box&)> visit);

// For each index of a piece's axes from `first` to `end`, that of the whole; or -1 for padding.
std::vector<int64_t> indices_in_whole(const Box& piece, const Box& whole, size_t first, size_t end);

void read_overlap(const Buffer& buffer, const Piece& piece, const Box& block,
                  std::span<std::byte> bytes);
// Between two blocks in host memory.
void copy_overlap(const Box& from, std::span<const float> source, const Box& to,
                  std::span<float> values);
void write_overlap(Buffer& buffer, const Piece& piece, const Box& block,
                   std::span<const std::byte> bytes);

}  // namespace weft
