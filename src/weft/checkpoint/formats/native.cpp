#include "weft/checkpoint/formats/native.h"

#include <cstring>
#include <set>

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/checkpoint/blocks.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

uint64_t checksum_in_parts(const SafetensorsReader& file, const StoredTensor& tensor) {
  constexpr int64_t kPartBytes = 16 << 20;
  RunningChecksum sum;
  std::vector<std::byte> part;
  for (int64_t at = 0; at < tensor.bytes(); at += kPartBytes) {
    part.resize(std::min(kPartBytes, tensor.bytes() - at));
    file.read_at(tensor.name, at, part);
    sum.add(part);
  }
  return sum.value();
}

class Native final : public TensorStore {
 public:
  Native(std::string path, bool is_bare, const std::map<std::string, TensorRecord>& records)
      : path_(std::move(path)), is_bare_(is_bare), records_(records) {
    for (const auto& [name, record] : records) tensors.push_back({name, record.shape});
  }

  void read(const std::string& name, const Box& box, std::span<float> values) override {
    if (records_.at(name).quantization) return read_as_floats(name, box, values);
    for (const Chunk& chunk : records_.at(name).chunks) {
      if ((chunk.box & box).elements() == 0) continue;
      const SafetensorsReader& file = opened(is_bare_ ? path_ : join_path(path_, chunk.file));
      const StoredTensor& stored = find_chunk(file, chunk, name);
      if (!is_bare_ && verified_.insert(&chunk).second)
        verify_chunk(file, chunk, name, checksum_in_parts(file, stored));
      const auto read_at = [&](int64_t offset, std::span<std::byte> bytes) {
        file.read_at(chunk.name, offset, bytes);
      };
      StoredBlock{chunk.box, stored.dtype, read_at, is_remote(path_)}.copy_to(box, values);
    }
  }

  std::optional<QuantizedMatrix> read_quantized(const std::string& name, int64_t matrix) override {
    const TensorRecord& record = records_.at(name);
    if (!record.quantization) return std::nullopt;
    const Chunk& chunk = record.chunks[0];
    const SafetensorsReader& file = opened(join_path(path_, chunk.file));
    const StoredTensor* stored = file.find(chunk.name);
    const int64_t each = record.quantization->matrix_bytes();
    if (stored == nullptr ||
        stored->bytes() != chunk.box.elements() / record.quantization->form.elements() * each)
      fail("{}: the tensor {} is missing, or has another size", file.path(), name);
    if (verified_.insert(&chunk).second)
      verify_chunk(file, chunk, name, checksum_in_parts(file, *stored));
    std::vector<std::byte> bytes(each);
    file.read_at(chunk.name, matrix * each, bytes);
    return QuantizedMatrix(*record.quantization, bytes);
  }

  std::string stored_checksum(const std::string& name) const override {
    const TensorRecord& record = records_.at(name);
    const bool is_whole = record.chunks[0].box.shape == record.shape;
    return is_whole && !record.quantization ? record.chunks[0].checksum : "";
  }

 private:
  void read_as_floats(const std::string& name, const Box& box, std::span<float> values) {
    const TensorRecord& record = records_.at(name);
    const MatrixForm& form = record.quantization->form;
    for (int64_t matrix = 0; matrix < record.chunks[0].box.elements() / form.elements(); ++matrix) {
      const Box own = box_of_matrix(record.shape, form, matrix);
      if ((own & box).elements() == 0) continue;
      copy_overlap(own, read_quantized(name, matrix)->values(), box, values);
    }
  }
  const SafetensorsReader& opened(const std::string& path) {
    constexpr size_t kMostOpen = 256;
    if (files_.size() > kMostOpen) files_.clear();
    return files_.try_emplace(path, path).first->second;
  }

  std::string path_;
  bool is_bare_;
  std::map<std::string, TensorRecord> records_;
  std::map<std::string, SafetensorsReader> files_;
  std::set<const Chunk*> verified_;
};

}  // namespace

const StoredTensor& find_chunk(const SafetensorsReader& file, const Chunk& chunk,
                               const std::string& tensor) {
  const StoredTensor* stored = file.find(chunk.name);
  if (stored == nullptr || stored->shape != chunk.box.shape || !is_float(stored->dtype)) {
    fail("{}: the tensor {} is not the floats {}", file.path(), tensor,
         format_shape(chunk.box.shape));
  }
  return *stored;
}

void verify_chunk(const SafetensorsReader& file, const Chunk& chunk, const std::string& tensor,
                  uint64_t checksum) {
  if (chunk.checksum.empty() || chunk.checksum == to_hex(checksum)) return;
  fail(
      "{}: the tensor {} is damaged; restore the file, or move {} away to use an earlier "
      "checkpoint",
      file.path(), tensor, parent_of(file.path()));
}

std::unique_ptr<TensorStore> open_native(const std::string& path, bool is_bare,
                                         const std::map<std::string, TensorRecord>& records) {
  return std::make_unique<Native>(path, is_bare, records);
}

}  // namespace weft
