#include "weft/checkpoint/reader.h"

#include <algorithm>
#include <set>

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/threads.h"
#include "weft/checkpoint/best.h"
#include "weft/checkpoint/blocks.h"
#include "weft/checkpoint/directory.h"
#include "weft/checkpoint/formats/huggingface_layout.h"
#include "weft/checkpoint/formats/stores.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/tokenizer/files.h"

namespace weft {
namespace {

std::string without_habits(std::string path) {
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  // MaxText's paths end so, and scripts carry the habit over.
  return base_name(path) == "items" && !path_exists(path) ? parent_of(path) : path;
}

// A record's chunks may leave parts out.
bool is_covered(const TensorSlot& slot, const TensorRecord* record) {
  return record == nullptr || std::ranges::all_of(slot.pieces, [&](const Piece& piece) {
           int64_t found = 0;
           for (const Chunk& chunk : record->chunks) found += (piece.box & chunk.box).elements();
           return found == (piece.box & slot.whole).elements();
         });
}

// Each tensor's place in the store's list.
std::map<std::string_view, size_t> places_in(const TensorStore& store) {
  std::map<std::string_view, size_t> places;
  for (size_t i = 0; i < store.tensors.size(); ++i) places[store.tensors[i].name] = i;
  return places;
}

// With no rename, Weft writes the manifest last, and Orbax a file of its own.
bool is_committed(const std::string& folder) {
  return std::ranges::any_of(
      Strings{kManifestFile, "commit_success.txt", "items/commit_success.txt"},
      [&](const std::string& name) { return is_file(join_path(folder, name)); });
}

// A numbered file or folder of the user's is none. One that has lost its manifest is a damaged one.
bool is_local_checkpoint(const std::string& folder) {
  return is_file(join_path(folder, kManifestFile)) || find_orbax_items(folder) ||
         is_directory(join_path(folder, "items")) ||
         std::ranges::any_of(list_directory(folder), is_tensor_file);
}

// The smallest box that holds this process's part of a tensor.
Box around_pieces(const TensorSlot& slot) {
  Box all = slot.pieces[0].box;
  for (const Piece& piece : slot.pieces) {
    for (size_t axis = 0; axis < all.shape.size(); ++axis) {
      const int64_t end = std::max(all.origin[axis] + all.shape[axis],
                                   piece.box.origin[axis] + piece.box.shape[axis]);
      all.origin[axis] = std::min(all.origin[axis], piece.box.origin[axis]);
      all.shape[axis] = end - all.origin[axis];
    }
  }
  return all & slot.whole;
}

}  // namespace

std::string locate_checkpoint(const std::string& given) {
  if (given.starts_with("hf://")) return given;
  std::string path = without_habits(given);
  if (!path_exists(path)) {
    const bool may_be_id =
        std::ranges::count(path, '/') == 1 && !path.starts_with('/') && !path.starts_with('.');
    fail("there is no checkpoint at {}{}", path,
         may_be_id ? "; for a Hub model, write hf://" + path : "");
  }
  if (is_file(path)) {
    const bool is_part =
        (base_name(path).starts_with(kParameterFiles) || base_name(path) == kManifestFile) &&
        is_file(join_path(parent_of(path), kManifestFile));
    const bool is_model_part =
        (base_name(path).starts_with("model") || base_name(path) == kModelConfigFile) &&
        is_file(join_path(parent_of(path), kModelConfigFile));
    return is_part || is_model_part ? join_path(parent_of(path), path == base_name(path) ? "." : "")
                                    : path;
  }
  if (is_file(join_path(path, kManifestFile))) return path;
  if (const std::vector<int64_t> steps = saved_steps(path); !steps.empty())
    return join_path(path, std::to_string(steps.back()));
  const std::string directory = join_path(path, "checkpoints");
  const std::vector<int64_t> steps = saved_steps(directory);
  if (steps.empty()) return path;
  return join_path(directory, std::to_string(best_step(directory, steps).value_or(steps.back())));
}

bool is_at_hand(const std::string& path) {
  return !is_remote(path) && path_exists(without_habits(path));
}

std::vector<int64_t> saved_steps(const std::string& checkpoint_dir) {
  std::vector<int64_t> steps;
  for (const std::string& name : list_directory(checkpoint_dir)) {
    const std::optional<int64_t> step = parse_integer(name);
    if (step && *step >= 0 && std::to_string(*step) == name) steps.push_back(*step);
  }
  constexpr int kRequestsAtOnce = 16;
  const bool is_bucket = is_remote(checkpoint_dir);
  for_each_on_threads(std::ssize(steps), is_bucket ? kRequestsAtOnce : 1, [&](int64_t i) {
    const std::string folder = join_path(checkpoint_dir, std::to_string(steps[i]));
    if (!(is_bucket ? is_committed(folder) : is_local_checkpoint(folder))) steps[i] = -1;
  });
  std::erase(steps, -1);
  std::sort(steps.begin(), steps.end());
  return steps;
}

Checkpoint::Checkpoint(const std::string& path, int64_t memory_bytes)
    : path_(locate_checkpoint(path)) {
  const bool is_hub = path_.starts_with("hf://");
  if (!is_hub && is_file(join_path(path_, kManifestFile))) {
    store_ = open_native(path_, manifest_.emplace(Manifest::read(path_)));
  } else if (is_hub || is_file(join_path(path_, kModelConfigFile))) {
    kind_ = Kind::kHuggingFace;
    store_ = open_huggingface(path_);
  } else if (const std::optional<std::string> items = find_orbax_items(path_)) {
    kind_ = Kind::kOrbax;
    store_ = open_orbax(*items, memory_bytes);
  } else if (is_file(path_)) {
    kind_ = Kind::kBare;
    store_ = open_bare(path_);
  } else {
    fail(
        "{} is not a checkpoint: it has neither Weft's {}, nor Transformers' {}, nor Orbax's "
        "_METADATA",
        path_, kManifestFile, kModelConfigFile);
  }
}

Checkpoint Checkpoint::with_tensors_of(std::shared_ptr<TensorStore> store,
                                       const std::string& path) const {
  Checkpoint other = *this;
  if (!path.empty()) other.other_path_ = path;
  other.store_ = std::move(store);
  return other;
}

Checkpoint Checkpoint::with_settings(const std::map<std::string, std::string>& keys,
                                     const std::string& tokenizer) const {
  Checkpoint other = *this;
  other.other_config_ = keys;
  other.other_config_->insert(config().begin(), config().end());
  if (!tokenizer.empty()) other.other_tokenizer_ = tokenizer;
  return other;
}

Json Checkpoint::saved_value(const std::string& key, FunctionRef<Json(const Json&)> checked) const {
  try {
    if (!config().contains(key)) fail("it does not record {}", key);
    return checked(parse_json(config().at(key)));
  } catch (const Error& error) {
    fail("{}: {}; restore its {}, or use another checkpoint", path(), error.what(), kManifestFile);
  }
}

std::string Checkpoint::tokenizer_path() const {
  if (!other_tokenizer_.empty()) return other_tokenizer_;
  if (kind_ == Kind::kHuggingFace) return holds_tokenizer(path_) ? path_ : "";
  if (!manifest_ || manifest_->tokenizer_checksum.empty()) return "";
  std::string path = join_path(path_, kTokenizerFile);
  if (to_hex(checksum(read_file(path, kMaxTokenizerBytes))) != manifest_->tokenizer_checksum) {
    fail("{} is damaged; restore it, or use an earlier checkpoint", path);
  }
  return path;
}

std::string Checkpoint::files_path() const {
  if (kind_ == Kind::kHuggingFace) return path_;
  const bool has_tokenizer = manifest_ && !manifest_->tokenizer_checksum.empty();
  return has_tokenizer ? join_path(path_, kTokenizerFile) : "";
}

bool Checkpoint::is_quantized() const {
  return std::ranges::any_of(store_->tensors, [&](const NamedShape& tensor) {
    return quantization_of(tensor.name).has_value();
  });
}

std::optional<StoredQuantization> Checkpoint::quantization_of(const std::string& tensor) const {
  const TensorRecord* record = store_->record(tensor);
  return record == nullptr ? std::nullopt : record->quantization;
}

bool Checkpoint::covers(const std::vector<TensorSlot>& slots) const {
  const auto places = places_in(*store_);
  return std::ranges::all_of(slots, [&](const TensorSlot& slot) {
    if (!places.contains(slot.name)) return slot.pieces.empty();
    // A tensor of another shape is for the resume's own checks to report.
    return store_->tensors[places.at(slot.name)].shape != slot.whole.shape ||
           is_covered(slot, store_->record(slot.name));
  });
}

void Checkpoint::check_contents(std::string_view files,
                                const std::vector<TensorSlot>& slots) const {
  const auto places = places_in(*store_);
  Problems problems;
  std::set<std::string> wanted;
  for (const TensorSlot& slot : slots) {
    wanted.insert(slot.name);
    if (!places.contains(slot.name)) {
      if (!slot.pieces.empty()) problems.add("{} is missing", slot.name);
    } else if (const auto& shape = store_->tensors[places.at(slot.name)].shape;
               shape != slot.whole.shape) {
      problems.add("{} is {}, but the model needs {}", slot.name, format_shape(shape),
                   format_shape(slot.whole.shape));
    } else if (!is_covered(slot, store_->record(slot.name))) {
      problems.add("{} is missing in part", slot.name);
    }
  }
  const bool sees = std::ranges::any_of(
      wanted, [](const std::string& name) { return name.starts_with(kVisionPrefix); });
  for (const auto& entry : places) {
    const NamedShape& tensor = store_->tensors[entry.second];
    const TensorRecord* record = store_->record(tensor.name);
    const bool is_asked_for = record != nullptr
                                  ? record->chunks[0].file.starts_with(files)
                                  : tensor.is_optimizer_state() == (files == kOptimizerFiles);
    if (is_asked_for && !wanted.contains(tensor.name) && (sees || !tensor.is_of_vision()))
      problems.add("{} has no place in the model", excerpt(tensor.name));
  }
  problems.raise_if_any(path_ +
                        " does not fit the model; set the model keys that it was made with");
}

void Checkpoint::load(std::string_view files, const std::vector<TensorSlot>& slots,
                      const Buffers& buffers) const {
  check_contents(files, slots);
  const auto places = places_in(*store_);
  // Chunks go by file, and other blocks in the store's order.
  std::multimap<std::pair<std::string, size_t>, std::pair<const TensorSlot*, Chunk>> reads;
  for (const TensorSlot& slot : slots) {
    if (slot.pieces.empty()) continue;
    const TensorRecord* record = store_->record(slot.name);
    if (record == nullptr || record->quantization) {
      reads.insert({{"", places.at(slot.name)}, {&slot, {around_pieces(slot)}}});
      continue;
    }
    for (const Chunk& chunk : record->chunks) {
      if (std::ranges::any_of(slot.pieces, [&](const Piece& piece) {
            return (piece.box & chunk.box).elements() > 0;
          }))
        reads.insert({{chunk.file, 0}, {&slot, chunk}});
    }
  }
  for (const auto& read : reads) {
    const auto& [slot, chunk] = read.second;
    std::vector<float> values(chunk.box.elements());
    if (!values.empty()) store_->read_chunk(slot->name, chunk, values);
    for (const Piece& piece : slot->pieces)
      write_overlap(*buffers.at(slot->buffer), piece, chunk.box, std::as_bytes(std::span(values)));
  }
  store_->release();
}

}  // namespace weft
