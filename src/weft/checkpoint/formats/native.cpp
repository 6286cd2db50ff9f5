#include <set>

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/checkpoint/blocks.h"
#include "weft/checkpoint/formats/stores.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

const StoredTensor& find_floats(const SafetensorsReader& file, const Chunk& chunk,
                                const std::string& tensor) {
  const StoredTensor* stored = file.find(chunk.name);
  if (stored == nullptr || stored->shape != chunk.box.shape || !is_float(stored->dtype)) {
    fail("{}: the tensor {} is not the floats {}", file.path(), tensor,
         format_shape(chunk.box.shape));
  }
  return *stored;
}

class Native final : public TensorStore {
 public:
  // `bare_file` is the one file, if there is no folder.
  Native(std::string folder, std::string bare_file, std::map<std::string, TensorRecord> records)
      : folder_(std::move(folder)), bare_file_(std::move(bare_file)), records_(std::move(records)) {
    for (const auto& [name, own] : records_) tensors.push_back({name, own.shape});
  }

  const TensorRecord* record(const std::string& name) const override {
    return records_.contains(name) ? &records_.at(name) : nullptr;
  }

  void read(const std::string& name, const Box& box, std::span<float> values) override {
    if (records_.at(name).quantization) return dequantize(name, box, values);
    for (const Chunk& chunk : records_.at(name).chunks) {
      if ((chunk.box & box).elements() == 0) continue;
      const SafetensorsReader& file = file_of(chunk);
      const StoredTensor& stored = find_floats(file, chunk, name);
      verify_once(file, chunk, name, stored.bytes());
      copy_stored(file, stored, chunk.box, box, values);
    }
  }

  // Chunks are asked for by file, so one is open at a time however many ranks wrote them.
  void read_chunk(const std::string& name, const Chunk& chunk, std::span<float> values) override {
    if (records_.at(name).quantization) return dequantize(name, chunk.box, values);
    const SafetensorsReader& file = file_of(chunk, 1);
    const StoredTensor& stored = find_floats(file, chunk, name);
    const std::span bytes = std::as_writable_bytes(values).last(stored.bytes());
    file.read_at(chunk.name, 0, bytes);
    if (!chunk.checksum.empty()) verify(file, chunk, name, checksum(bytes));
    if (stored.dtype != DType::kFloat32) widen(stored.dtype, bytes.data(), values);
  }

  std::optional<QuantizedMatrix> read_quantized(const std::string& name, int64_t matrix) override {
    const std::optional<StoredQuantization>& kind = records_.at(name).quantization;
    if (!kind) return std::nullopt;
    const Chunk& chunk = records_.at(name).chunks[0];
    const SafetensorsReader& file = file_of(chunk);
    const StoredTensor* stored = file.find(chunk.name);
    const int64_t each = kind->matrix_bytes();
    if (stored == nullptr || stored->bytes() != chunk.box.elements() / kind->form.elements() * each)
      fail("{}: the tensor {} is missing, or has another size", file.path(), name);
    verify_once(file, chunk, name, stored->bytes());
    std::vector<std::byte> bytes(each);
    file.read_at(chunk.name, matrix * each, bytes);
    return QuantizedMatrix(*kind, bytes);
  }

  bool is_bfloat16() const override {
    if (bare_file_.empty()) return false;
    const SafetensorsReader file(bare_file_);
    return std::ranges::all_of(file.names(), [&](const std::string& name) {
      return file.find(name)->dtype == DType::kBFloat16;
    });
  }

  void release() override { files_.clear(); }

 private:
  void dequantize(const std::string& name, const Box& box, std::span<float> values) {
    const TensorRecord& whole = records_.at(name);
    const MatrixForm& form = whole.quantization->form;
    for (int64_t matrix = 0; matrix < whole.chunks[0].box.elements() / form.elements(); ++matrix) {
      const Box own = box_of_matrix(whole.shape, form, matrix);
      if ((own & box).elements() == 0) continue;
      copy_overlap(own, read_quantized(name, matrix)->values(), box, values);
    }
  }

  const SafetensorsReader& file_of(const Chunk& chunk, size_t most_open = 256) {
    if (files_.size() >= most_open && !files_.contains(chunk.file)) files_.clear();
    const std::string path = bare_file_.empty() ? join_path(folder_, chunk.file) : bare_file_;
    return files_.try_emplace(chunk.file, path).first->second;
  }

  void verify_once(const SafetensorsReader& file, const Chunk& chunk, const std::string& name,
                   int64_t bytes) {
    constexpr int64_t kPartBytes = 16 << 20;
    if (chunk.checksum.empty() || verified_.contains(&chunk)) return;
    RunningChecksum sum;
    std::vector<std::byte> part;
    for (int64_t at = 0; at < bytes; at += kPartBytes) {
      part.resize(std::min(kPartBytes, bytes - at));
      file.read_at(chunk.name, at, part);
      sum.add(part);
    }
    verify(file, chunk, name, sum.value());
    verified_.insert(&chunk);
  }

  static void verify(const SafetensorsReader& file, const Chunk& chunk, const std::string& name,
                     uint64_t found) {
    if (chunk.checksum == to_hex(found)) return;
    fail(
        "{}: the tensor {} is damaged; restore the file, or move {} away to use an earlier "
        "checkpoint",
        file.path(), name, parent_of(file.path()));
  }

  std::string folder_;
  std::string bare_file_;
  std::map<std::string, TensorRecord> records_;
  std::map<std::string, SafetensorsReader> files_;
  std::set<const Chunk*> verified_;
};

}  // namespace

std::unique_ptr<TensorStore> open_native(const std::string& folder, const Manifest& manifest) {
  return std::make_unique<Native>(folder, "", manifest.tensors);
}

std::unique_ptr<TensorStore> open_bare(const std::string& path) {
  const SafetensorsReader file(path);
  std::map<std::string, TensorRecord> records;
  for (const std::string& name : file.names()) {
    const NamedShape tensor = {name, file.find(name)->shape};
    records[name] = {tensor.shape, {{tensor.whole(), kParameterFiles, name}}};
  }
  return std::make_unique<Native>("", path, std::move(records));
}

}  // namespace weft
