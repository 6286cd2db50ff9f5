#pragma once

#include <span>

#include "weft/backend/backend.h"
#include "weft/shard/placement.h"

// Copies between a device's piece of a tensor and a block of that tensor in host memory, where the
// two overlap.
namespace weft {

void read_overlap(const Buffer& buffer, const Piece& piece, const Box& block,
                  std::span<std::byte> bytes);
void write_overlap(Buffer& buffer, const Piece& piece, const Box& block,
                   std::span<const std::byte> bytes);

}  // namespace weft
