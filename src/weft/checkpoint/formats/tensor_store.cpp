#include "weft/checkpoint/formats/tensor_store.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/checkpoint/blocks.h"
#include "weft/io/paths.h"
#include "weft/quant/quantize.h"

namespace weft {

const NamedShape* find_tensor(const std::vector<NamedShape>& tensors, std::string_view name) {
  const auto found = std::ranges::find(tensors, name, &NamedShape::name);
  return found == tensors.end() ? nullptr : &*found;
}

std::vector<float> TensorStore::read_box(const std::string& name, const Box& box) {
  constexpr int64_t kMostValues = int64_t{1} << 30;
  if (box.elements() > kMostValues)
    fail(
        "the checkpoint's {} needs {} values at once, and the limit is {}; check that it is not "
        "damaged",
        excerpt(name), box.elements(), kMostValues);
  std::vector<float> values(box.elements());
  read(name, box, values);
  return values;
}

Box box_of_matrix(const std::vector<int64_t>& shape, const MatrixForm& form, int64_t matrix) {
  Box box = NamedShape{"", shape}.whole();
  if (box.elements() == form.elements()) return box;
  box.origin[0] = matrix;
  box.shape[0] = 1;
  return box;
}

std::vector<float> matrix_values(TensorStore& store, const NamedShape& tensor,
                                 const MatrixForm& form, int64_t matrix) {
  std::vector<float> values(form.elements());
  store.read(tensor.name, box_of_matrix(tensor.shape, form, matrix), values);
  return values;
}

QuantizedMatrix quantized_matrix(TensorStore& store, const NamedShape& tensor,
                                 const StoredQuantization& kind, int64_t matrix,
                                 std::vector<float> moments) {
  std::optional<QuantizedMatrix> stored = store.read_quantized(tensor.name, matrix);
  if (stored && stored->kind.format == kind.format && stored->kind.form == kind.form)
    return std::move(*stored);
  return quantize(tensor.name, kind, matrix_values(store, tensor, kind.form, matrix),
                  std::move(moments));
}

// Runs that lie close together are read at once.
void copy_stored(FunctionRef<void(int64_t, std::span<std::byte>)> read_at, DType dtype,
                 bool is_remote, const Box& box, const Box& wanted, std::span<float> values) {
  constexpr int64_t kMostAtOnce = 4 << 20;  // These count elements.
  const int64_t longest_gap = is_remote ? kMostAtOnce : 1 << 10;
  struct Run {
    int64_t from;
    int64_t to;
    int64_t count;
  };
  std::vector<Run> runs;
  std::vector<std::byte> bytes;
  const auto read_runs = [&] {
    if (runs.empty()) return;
    const int64_t first = runs.front().from;
    bytes.resize((runs.back().from + runs.back().count - first) * size_of(dtype));
    read_at(first * size_of(dtype), bytes);
    for (const Run& run : runs)
      widen(dtype, &bytes[(run.from - first) * size_of(dtype)], values.subspan(run.to, run.count));
    runs.clear();
  };
  for_each_common_run(box, wanted, [&](int64_t from, int64_t to, int64_t length) {
    constexpr int64_t kBytes = sizeof(float);
    for (int64_t done = 0; done < length / kBytes; done += kMostAtOnce) {
      const Run run = {from / kBytes + done, to / kBytes + done,
                       std::min(kMostAtOnce, length / kBytes - done)};
      if (!runs.empty() && (run.from - runs.back().from - runs.back().count > longest_gap ||
                            run.from + run.count - runs.front().from > kMostAtOnce))
        read_runs();
      runs.push_back(run);
    }
  });
  read_runs();
}

void copy_stored(const SafetensorsReader& file, const StoredTensor& tensor, const Box& box,
                 const Box& wanted, std::span<float> values) {
  const auto read_at = [&](int64_t offset, std::span<std::byte> bytes) {
    file.read_at(tensor.name, offset, bytes);
  };
  copy_stored(read_at, tensor.dtype, is_remote(file.path()), box, wanted, values);
}

}  // namespace weft
