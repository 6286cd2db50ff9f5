#include "weft/checkpoint/formats/huggingface_export.h"

#include <algorithm>

#include "weft/base/arithmetic.h"
#include "weft/base/error.h"
#include "weft/base/float16.h"
#include "weft/checkpoint/blocks.h"
#include "weft/checkpoint/formats/huggingface_weights.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/io/safetensors.h"
#include "weft/io/upload.h"
#include "weft/models/hf/vision_towers.h"

namespace weft {
namespace {

// One of their tensors, and those of ours that fill it.
struct Exported {
  StoredTensor stored;
  int64_t expert;
  std::vector<const TensorLayouts*> parts;
  const TensorPair::Portion* portion = nullptr;
};

std::vector<Exported> plan(const std::map<std::string, TensorLayouts>& layouts,
                           const Strings& names, DType dtype) {
  std::vector<Exported> tensors;
  std::map<std::string, size_t> places;
  for (const std::string& name : names) {
    if (!layouts.contains(name)) continue;
    const TensorLayouts& own = layouts.at(name);
    for (const TensorPair::Portion& portion : own.portions())
      tensors.push_back({{portion.name, dtype, own.theirs(portion).shape}, 0, {&own}, &portion});
    if (!own.portions().empty()) continue;
    for (int64_t expert = 0; expert < std::max<int64_t>(1, own.experts()); ++expert) {
      const NamedShape theirs = own.theirs(expert);
      const auto [place, is_new] = places.emplace(theirs.name, tensors.size());
      if (is_new) tensors.push_back({{theirs.name, dtype, theirs.shape}, expert});
      tensors[place->second].parts.push_back(&own);
    }
  }
  return tensors;
}

uint16_t to_float16(float value) {
  if (!fits_float16(value))
    fail("a weight of {} does not fit float16; add --dtype bfloat16", value);
  return float_to_float16(value);
}

void write_values(const File& file, std::span<const float> values, DType dtype) {
  if (dtype == DType::kFloat32) return file.write(std::as_bytes(values));
  std::vector<uint16_t> halves(values.size());
  std::ranges::transform(values, halves.begin(),
                         dtype == DType::kBFloat16 ? float_to_bfloat16 : to_float16);
  file.write(std::as_bytes(std::span(halves)));
}

void write_portion(const File& file, const Exported& tensor, BlockSource source) {
  const TensorLayouts& layouts = *tensor.parts[0];
  const Box whole = layouts.theirs().whole();
  std::vector<float> theirs(whole.elements());
  layouts.to_theirs(whole, source(layouts.ours().name, layouts.ours().whole()), theirs);
  for (const int64_t row : tensor.portion->rows)
    write_values(file, std::span(theirs).subspan(row * whole.shape[1], whole.shape[1]),
                 tensor.stored.dtype);
}

}  // namespace

void for_each_block_of_theirs(const std::vector<const TensorLayouts*>& parts, int64_t expert,
                              int64_t block_bytes, BlockSource source,
                              FunctionRef<void(std::vector<float>&)> take) {
  const TensorLayouts& first = *parts[0];
  Box all = first.cover(first.ours().whole()).first;
  all.origin[0] = expert;
  // A vector's features may be reordered, so it goes whole.
  const int64_t bytes = all.shape.size() == 1 ? kMaxSize : block_bytes / std::ssize(parts);
  for_each_slice(all, first.axis_of_their_rows(), bytes, [&](const Box& box) {
    const Box their_box = first.cover(box).second;
    std::vector<float> theirs(their_box.elements());
    for (const TensorLayouts* part : parts)
      part->to_theirs(their_box, source(part->ours().name, box), theirs);
    take(theirs);
  });
}

void write_in_their_layout(const File& file, const std::vector<const TensorLayouts*>& parts,
                           int64_t expert, DType dtype, int64_t block_bytes, BlockSource source) {
  for_each_block_of_theirs(parts, expert, block_bytes, source,
                           [&](std::vector<float>& block) { write_values(file, block, dtype); });
}

int64_t write_huggingface_weights(const std::string& folder, const ModelOptions& model,
                                  const Strings& names, const HuggingFaceExportOptions& options,
                                  BlockSource source) {
  const std::map<std::string, TensorLayouts> layouts = huggingface_layouts(model);
  std::vector<Exported> tensors = plan(layouts, names, options.dtype);
  for (Exported& tensor : tensors) {
    if (contains(options.in_float32, without_numbers(tensor.stored.name)))
      tensor.stored.dtype = DType::kFloat32;
    if (model.vision && !name_in_tower(tensor.stored.name))
      tensor.stored.name.insert(0, "language_model.");
  }
  std::vector<std::vector<StoredTensor>> shards;
  int64_t room = 0;
  int64_t values = 0;
  int64_t bytes = 0;
  for (const Exported& tensor : tensors) {
    if (tensor.stored.bytes() > room) {
      shards.emplace_back();
      room = std::min(options.shard_bytes, max_file_bytes(folder));
    }
    room -= shards.back().emplace_back(tensor.stored).bytes();
    values += tensor.stored.elements();
    bytes += tensor.stored.bytes();
  }

  Json index = {{"metadata", {{"total_size", bytes}}}};
  std::span<const Exported> rest = tensors;
  for (size_t shard = 0; shard < shards.size(); ++shard) {
    const std::string name = shards.size() == 1 ? kWeightsFile
                                                : fmt::format("model-{:05}-of-{:05}.safetensors",
                                                              shard + 1, shards.size());
    retry_lost_upload([&] {
      const File file =
          start_safetensors(join_path(folder, name), shards[shard], {{"format", "pt"}});
      for (const Exported& tensor : rest.first(shards[shard].size())) {
        index["weight_map"][tensor.stored.name] = name;
        if (tensor.portion != nullptr) {
          write_portion(file, tensor, source);
        } else {
          write_in_their_layout(file, tensor.parts, tensor.expert, tensor.stored.dtype,
                                options.block_bytes, source);
        }
      }
      file.sync();
    });
    rest = rest.subspan(shards[shard].size());
  }
  if (shards.size() > 1) write_file(join_path(folder, kWeightsIndexFile), dump_json(index, 2));
  return values;
}

}  // namespace weft
