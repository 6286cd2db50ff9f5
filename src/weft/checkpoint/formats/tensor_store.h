#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>

#include "weft/base/dtype.h"
#include "weft/base/function_ref.h"
#include "weft/checkpoint/manifest.h"
#include "weft/io/safetensors.h"

namespace weft {

struct NamedShape {
  std::string name;
  std::vector<int64_t> shape;

  Box whole() const { return {std::vector<int64_t>(shape.size()), shape}; }
  bool is_optimizer_state() const {
    return name.starts_with("mu.") || name.starts_with("nu.") || name.ends_with(kRangesName) ||
           name.starts_with(kReferenceGroup + std::string("."));
  }
  bool is_of_vision() const { return name.starts_with(kVisionPrefix); }
};

// Null if none has that name.
const NamedShape* find_tensor(const std::vector<NamedShape>& tensors, std::string_view name);

// What a model must agree with, to be made of a Hugging Face folder's weights.
struct ImportFacts {
  std::string folder;
  bool pairs_neighbours = false;                          // Its RoPE is interleaved.
  std::string tower_obstacle = "it has no vision tower";  // Empty if it can be read with images.
};

// A checkpoint of some format, seen as float32 tensors with MaxText's unscanned names and shapes.
class TensorStore {
 public:
  virtual ~TensorStore() = default;

  // Needs little memory beyond `values`, which is the box in row-major order.
  virtual void read(const std::string& name, const Box& box, std::span<float> values) = 0;
  // The chunks that hold a tensor. Null unless it lies in Weft's own files as it is.
  virtual const TensorRecord* record(const std::string& /*name*/) const { return nullptr; }
  // As read(), for all of a chunk, which can then be verified in the same pass.
  virtual void read_chunk(const std::string& name, const Chunk& chunk, std::span<float> values) {
    read(name, chunk.box, values);
  }
  // One of a tensor's matrices as it is stored, if that is quantized.
  virtual std::optional<QuantizedMatrix> read_quantized(const std::string& /*name*/,
                                                        int64_t /*matrix*/) {
    return std::nullopt;
  }
  // The steps behind its optimizer's state, if it has any.
  virtual std::optional<int64_t> steps_done() { return std::nullopt; }
  // Whether its files hold every parameter as bfloat16, in a format that records no such key.
  virtual bool is_bfloat16() const { return false; }
  // Closes files and frees caches. Reading goes on working.
  virtual void release() {}

  // For a box whose size only the checkpoint vouches for. Throws if it is past a limit.
  std::vector<float> read_box(const std::string& name, const Box& box);

  // Of a Hugging Face model, as its adapters must know: what its queries were multiplied by beyond
  // the family's rule, and whether its text model is part of a larger one.
  double query_scale = 1;
  bool has_towers = false;
  std::optional<ImportFacts> imported;

  std::vector<NamedShape> tensors;            // In the order that is cheapest to read.
  std::map<std::string, std::string> config;  // The model keys that it tells, as JSON.
};

// The block of a tensor that is one of its matrices. If it has several, its first axis counts them.
Box box_of_matrix(const std::vector<int64_t>& shape, const MatrixForm& form, int64_t matrix);

std::vector<float> matrix_values(TensorStore& store, const NamedShape& tensor,
                                 const MatrixForm& form, int64_t matrix);
// As the store has it, if that is of this kind, and otherwise as quantize() rounds it now.
QuantizedMatrix quantized_matrix(TensorStore& store, const NamedShape& tensor,
                                 const StoredQuantization& kind, int64_t matrix,
                                 std::vector<float> moments = {});

// Copies the part of a stored row-major block that `wanted` covers to its place in `values`. If it
// `is_remote`, reading on is cheaper than reading twice.
void copy_stored(FunctionRef<void(int64_t offset, std::span<std::byte> bytes)> read_at, DType dtype,
                 bool is_remote, const Box& box, const Box& wanted, std::span<float> values);

// The same, for a tensor of a safetensors file that holds the block `box`.
void copy_stored(const SafetensorsReader& file, const StoredTensor& tensor, const Box& box,
                 const Box& wanted, std::span<float> values);

}  // namespace weft
