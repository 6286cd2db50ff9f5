#include "weft/checkpoint/tensor_files.h"

#include <fmt/ranges.h>

#include "weft/base/checksum.h"
#include "weft/checkpoint/blocks.h"
#include "weft/io/paths.h"
#include "weft/io/safetensors.h"
#include "weft/io/upload.h"

namespace weft {
namespace {

StoredTensor stored_block(const TensorFiles::Block& block) {
  if (const std::optional<StoredQuantization>& kind = block.quantization)
    return {block.tensor,
            DType::kUint8,
            {block.box.elements() / kind->form.elements(), kind->matrix_bytes()}};
  return {block.box == block.whole
              ? block.tensor
              : fmt::format("{}@{}", block.tensor, fmt::join(block.box.origin, ",")),
          DType::kFloat32, block.box.shape};
}

// More than its entry in a file's header takes.
int64_t header_bytes_of(const TensorFiles::Block& block) {
  constexpr int64_t kFixedBytes = 128;
  constexpr int64_t kAxisBytes = 40;
  return kFixedBytes + std::ssize(block.tensor) + kAxisBytes * std::ssize(block.box.shape);
}

}  // namespace

void TensorFiles::add_cut_to_fit(const Block& block, size_t axis) {
  const int64_t room = max_file_bytes_ - header_bytes_of(block);
  if (stored_block(block).bytes() <= room || block.quantization || axis == block.box.shape.size())
    return blocks_.push_back(block);
  for_each_slice(block.box, axis, room, [&](const Box& slice) {
    add_cut_to_fit({block.tensor, block.whole, slice}, axis + 1);
  });
}

void TensorFiles::add(const std::string& stem, const std::vector<Block>& blocks) {
  const size_t first_block = blocks_.size();
  const size_t first_file = files_.size();
  for (const Block& block : blocks) add_cut_to_fit(block, 0);
  int64_t room = 0;
  for (size_t index = first_block; index < blocks_.size(); ++index) {
    const int64_t bytes = header_bytes_of(blocks_[index]) + stored_block(blocks_[index]).bytes();
    if (bytes > room) {
      files_.push_back(
          {fmt::format("{}.part-{:05}.safetensors", stem, files_.size() - first_file), index});
      room = max_file_bytes_;
    }
    room -= bytes;
    files_.back().end = index + 1;
  }
  if (files_.size() == first_file + 1) files_.back().name = stem + ".safetensors";
}

std::map<std::string, TensorRecord> TensorFiles::write(
    const std::string& folder, FunctionRef<void(size_t index, ByteSink)> read) const {
  std::map<std::string, TensorRecord> records;
  for (const PlannedFile& planned : files_) {
    std::vector<StoredTensor> stored;
    for (size_t index = planned.first; index < planned.end; ++index)
      stored.push_back(stored_block(blocks_[index]));
    Strings sums(stored.size());
    retry_lost_upload([&] {
      const File file = start_safetensors(join_path(folder, planned.name), stored);
      for (size_t i = 0; i < stored.size(); ++i) {
        RunningChecksum sum;
        read(planned.first + i, [&](std::span<const std::byte> bytes) {
          sum.add(bytes);
          file.write(bytes);
        });
        sums[i] = to_hex(sum.value());
      }
      file.sync();
    });
    for (size_t i = 0; i < stored.size(); ++i) {
      const Block& block = blocks_[planned.first + i];
      records.try_emplace(block.tensor, TensorRecord{block.whole.shape, {}, block.quantization})
          .first->second.chunks.push_back({block.box, planned.name, stored[i].name, sums[i]});
    }
  }
  return records;
}

}  // namespace weft
