#pragma once

#include <set>

#include "weft/checkpoint/formats/huggingface_export.h"
#include "weft/checkpoint/formats/tensor_store.h"

namespace weft {

// As MaxText's own converters name them: the step's folder, and the arrays' folder in it.
inline constexpr const char* kOrbaxStep = "0";
inline constexpr const char* kOrbaxItems = "0/items";
inline constexpr const char* kMaxTextArgumentsFile = "maxtext_arguments.txt";

// How MaxText stacks a model's layers when it scans them.
struct LayerScan {
  enum class Form {
    kUnscanned,
    kPlain,         // An array has every layer of its stack.
    kCycles,        // An array has one place in each cycle. Layers past the last cycle lie apart.
    kNestedCycles,  // Likewise, but all of a cycle's layers before its last share an array.
  };

  Form form = Form::kUnscanned;
  int64_t cycle = 1;
  int64_t layers = 0;
};

struct OrbaxExportOptions {
  LayerScan scan;
  std::set<std::string> untrained;  // The tensors that no gradient moves.
  DType dtype = DType::kFloat32;    // Of the others: this or bfloat16.
  int64_t chunk_bytes = 96 << 20;   // Counted as float32.
};

// Writes the parameters under kOrbaxStep, as uncompressed zarr 2 with no OCDBT. Orbax finds that
// out by itself, whatever MaxText's keys say. The tensors are read once, in their order.
void write_orbax_checkpoint(const std::string& folder, const std::vector<NamedShape>& tensors,
                            const OrbaxExportOptions& options, BlockSource source);

}  // namespace weft
