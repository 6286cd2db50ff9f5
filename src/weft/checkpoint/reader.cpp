#include "weft/checkpoint/reader.h"

#include <algorithm>
#include <set>

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/checkpoint/blocks.h"
#include "weft/io/paths.h"
#include "weft/io/safetensors.h"

namespace weft {
namespace {

std::string without_habits(std::string path) {
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  // MaxText's paths end so, and scripts carry the habit over.
  return base_name(path) == "items" && !path_exists(path) ? parent_of(path) : path;
}

std::string locate(const std::string& given) {
  require_local(given);
  std::string path = without_habits(given);
  if (!path_exists(path)) fail("there is no checkpoint at {}", path);
  if (is_file(path)) {
    const bool is_part =
        (base_name(path).starts_with(kParameterFiles) || base_name(path) == kManifestFile) &&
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

bool is_covered(const TensorSlot& slot, const TensorRecord& record) {
  return std::all_of(slot.pieces.begin(), slot.pieces.end(), [&](const Piece& piece) {
    int64_t found = 0;
    for (const Chunk& chunk : record.chunks) found += (piece.box & chunk.box).elements();
    return found == (piece.box & slot.whole).elements();
  });
}

std::vector<std::byte> read_chunk(const SafetensorsReader& file, const Chunk& chunk,
                                  const std::string& tensor) {
  const StoredTensor* stored = file.find(chunk.name);
  if (stored == nullptr || stored->shape != chunk.box.shape || !is_float(stored->dtype)) {
    fail("{}: the tensor {} is not the floats {}", file.path(), tensor,
         format_shape(chunk.box.shape));
  }
  std::vector<std::byte> bytes = file.read(chunk.name);
  if (!chunk.checksum.empty() && chunk.checksum != to_hex(checksum(bytes))) {
    fail(
        "{}: the tensor {} is damaged; restore the file, or move {} away to use an earlier "
        "checkpoint",
        file.path(), tensor, parent_of(file.path()));
  }
  return widen_to_float32(stored->dtype, std::move(bytes));
}

}  // namespace

bool is_at_hand(const std::string& path) {
  return !is_remote(path) && path_exists(without_habits(path));
}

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
  if (!is_file(path_)) {
    tensors_ = manifest_.emplace(Manifest::read(path_)).tensors;
    return;
  }
  const SafetensorsReader file(path_);
  for (const std::string& name : file.names()) {
    const std::vector<int64_t>& shape = file.find(name)->shape;
    tensors_[name] = {shape,
                      {{{std::vector<int64_t>(shape.size()), shape}, kParameterFiles, name}}};
  }
}

std::string Checkpoint::tokenizer_path() const {
  if (!manifest_ || manifest_->tokenizer_checksum.empty()) return "";
  std::string path = join_path(path_, kTokenizerFile);
  if (to_hex(checksum(read_file(path, kMaxTokenizerBytes))) != manifest_->tokenizer_checksum) {
    fail("{} is damaged; restore it, or use an earlier checkpoint", path);
  }
  return path;
}

bool Checkpoint::covers(const std::vector<TensorSlot>& slots) const {
  return std::all_of(slots.begin(), slots.end(), [&](const TensorSlot& slot) {
    const auto found = tensors_.find(slot.name);
    // A tensor of another shape is for the resume's own checks to report.
    return found == tensors_.end()
               ? slot.pieces.empty()
               : found->second.shape != slot.whole.shape || is_covered(slot, found->second);
  });
}

void Checkpoint::load_parameters(const std::vector<TensorSlot>& slots,
                                 const Buffers& buffers) const {
  load(kParameterFiles, slots, buffers);
}

void Checkpoint::load_optimizer(const std::vector<TensorSlot>& slots,
                                const Buffers& buffers) const {
  load(kOptimizerFiles, slots, buffers);
}

void Checkpoint::check_contents(std::string_view files,
                                const std::vector<TensorSlot>& slots) const {
  Problems problems;
  std::set<std::string> wanted;
  for (const TensorSlot& slot : slots) {
    wanted.insert(slot.name);
    const auto found = tensors_.find(slot.name);
    if (found != tensors_.end() && found->second.shape != slot.whole.shape) {
      problems.add("{} is {}, but the model needs {}", slot.name, format_shape(found->second.shape),
                   format_shape(slot.whole.shape));
    } else if (!covers({slot})) {
      problems.add("{} is missing{}", slot.name, found == tensors_.end() ? "" : " in part");
    }
  }
  for (const auto& [name, record] : tensors_) {
    if (record.chunks[0].file.starts_with(files) && !wanted.contains(name))
      problems.add("{} has no place in the model", excerpt(name));
  }
  problems.raise_if_any(path_ +
                        " does not fit the model; set the model keys that it was made with");
}

void Checkpoint::load(std::string_view files, const std::vector<TensorSlot>& slots,
                      const Buffers& buffers) const {
  check_contents(files, slots);
  // By file, so that one is open at a time however many ranks wrote them.
  std::map<std::string, std::vector<std::pair<const TensorSlot*, const Chunk*>>> needed;
  for (const TensorSlot& slot : slots) {
    if (slot.pieces.empty()) continue;
    for (const Chunk& chunk : tensors_.at(slot.name).chunks) {
      const auto overlaps = [&](const Piece& piece) {
        return (piece.box & chunk.box).elements() > 0;
      };
      if (std::any_of(slot.pieces.begin(), slot.pieces.end(), overlaps))
        needed[chunk.file].emplace_back(&slot, &chunk);
    }
  }
  for (const auto& [name, chunks] : needed) {
    const SafetensorsReader file(manifest_ ? join_path(path_, name) : path_);
    for (const auto& [slot, chunk] : chunks) {
      const std::vector<std::byte> bytes = read_chunk(file, *chunk, slot->name);
      for (const Piece& piece : slot->pieces)
        write_overlap(*buffers.at(slot->buffer), piece, chunk->box, bytes);
    }
  }
}

}  // namespace weft
