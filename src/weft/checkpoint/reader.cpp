#include "weft/checkpoint/reader.h"

#include <algorithm>
#include <set>

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/io/paths.h"
#include "weft/io/safetensors.h"

namespace weft {
namespace {

std::string locate(std::string path) {
  require_local(path);
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  // MaxText's paths end so, and scripts carry the habit over.
  if (base_name(path) == "items" && !path_exists(path)) path = parent_of(path);
  if (!path_exists(path)) fail("there is no checkpoint at {}", path);
  if (is_file(path)) {
    const bool is_part = (base_name(path) == kParametersFile || base_name(path) == kManifestFile) &&
                         is_file(join_path(parent_of(path), kManifestFile));
    return is_part ? parent_of(path) : path;
  }
  if (is_file(join_path(path, kManifestFile))) return path;
  for (const std::string& directory : {path, join_path(path, "checkpoints")}) {
    const std::vector<int64_t> steps = saved_steps(directory);
    if (!steps.empty()) return join_path(directory, std::to_string(steps.back()));
  }
  return path;
}

void check_contents(const SafetensorsReader& file, const std::vector<TensorSlot>& slots) {
  Problems problems;
  const Strings names = file.names();
  std::set<std::string> unused(names.begin(), names.end());
  for (const TensorSlot& slot : slots) {
    unused.erase(slot.name);
    const StoredTensor* stored = file.find(slot.name);
    if (stored == nullptr) {
      problems.add("{} is missing", slot.name);
    } else if (stored->shape != slot.shape || !is_float(stored->dtype)) {
      problems.add("{} is {} {}, but the model needs floats {}", slot.name, name_of(stored->dtype),
                   format_shape(stored->shape), format_shape(slot.shape));
    }
  }
  for (const std::string& name : unused)
    problems.add("{} has no place in the model", excerpt(name));
  problems.raise_if_any(file.path() +
                        " does not fit the model; set the model keys that it was made with");
}

}  // namespace

std::vector<int64_t> saved_steps(const std::string& checkpoint_dir) {
  std::vector<int64_t> steps;
  if (!is_directory(checkpoint_dir)) return steps;
  for (const std::string& name : list_directory(checkpoint_dir)) {
    const std::optional<int64_t> step = parse_integer(name);
    if (step && *step >= 0 && std::to_string(*step) == name) steps.push_back(*step);
  }
  std::sort(steps.begin(), steps.end());
  return steps;
}

Checkpoint::Checkpoint(const std::string& path) : path_(locate(path)) {
  if (!is_file(path_)) manifest_ = Manifest::read(path_);
}

std::string Checkpoint::tokenizer_path() const {
  if (!manifest_ || manifest_->tokenizer_checksum.empty()) return "";
  std::string path = join_path(path_, kTokenizerFile);
  if (to_hex(checksum(read_file(path, kMaxTokenizerBytes))) != manifest_->tokenizer_checksum) {
    fail("{} is damaged; restore it, or use an earlier checkpoint", path);
  }
  return path;
}

void Checkpoint::load_parameters(const std::vector<TensorSlot>& slots,
                                 const Buffers& buffers) const {
  load(manifest_ ? join_path(path_, kParametersFile) : path_, slots, buffers);
}

void Checkpoint::load_optimizer(const std::vector<TensorSlot>& slots,
                                const Buffers& buffers) const {
  if (!slots.empty()) load(join_path(path_, kOptimizerFile), slots, buffers);
}

void Checkpoint::load(const std::string& file, const std::vector<TensorSlot>& slots,
                      const Buffers& buffers) const {
  const SafetensorsReader reader(file);
  check_contents(reader, slots);
  for (const TensorSlot& slot : slots) {
    std::vector<std::byte> bytes = reader.read(slot.name);
    if (manifest_ && (!manifest_->tensors.contains(slot.name) ||
                      manifest_->tensors.at(slot.name).checksum != to_hex(checksum(bytes)))) {
      fail(
          "{}: the tensor {} is damaged; restore the file, or move {} away to use an earlier "
          "checkpoint",
          file, slot.name, path_);
    }
    buffers.at(slot.buffer)
        ->write(slot.offset, widen_to_float32(reader.find(slot.name)->dtype, std::move(bytes)));
  }
}

}  // namespace weft
