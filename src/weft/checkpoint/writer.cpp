#include "weft/checkpoint/writer.h"

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/checkpoint/reader.h"
#include "weft/io/paths.h"
#include "weft/io/safetensors.h"

namespace weft {
namespace {

// Marks a directory that is being written or removed.
constexpr std::string_view kPartial = ".partial";

File lock_directory(const std::string& directory) {
  make_directories(directory);
  File lock = File::append_to(join_path(directory, ".lock"));
  if (!lock.try_lock())
    fail("another job is using {}; stop it, or choose another run_name", directory);
  return lock;
}

std::vector<std::byte> copy_of(const TensorSlot& slot, const Buffers& buffers) {
  std::vector<std::byte> bytes(slot.bytes);
  buffers.at(slot.buffer)->read(slot.offset, bytes);
  return bytes;
}

}  // namespace

CheckpointWriter::CheckpointWriter(CheckpointOptions options, CheckpointContents contents)
    : options_(std::move(options)),
      contents_(std::move(contents)),
      lock_(lock_directory(options_.directory)) {
  for (const std::string& name : list_directory(options_.directory)) {
    if (name.ends_with(kPartial) && parse_integer(name.substr(0, name.size() - kPartial.size()))) {
      remove_tree(join_path(options_.directory, name));
    }
  }
}

void CheckpointWriter::save(Manifest manifest, const Buffers& buffers) {
  wait();
  if (!options_.in_background) {
    std::vector<std::byte> current;
    return write(std::move(manifest), [&](const TensorSlot& slot) {
      return std::span<const std::byte>(current = copy_of(slot, buffers));
    });
  }
  std::map<std::string, std::vector<std::byte>> snapshot;
  for (const std::vector<TensorSlot>* slots : {&contents_.parameters, &contents_.optimizer}) {
    for (const TensorSlot& slot : *slots) snapshot[slot.name] = copy_of(slot, buffers);
  }
  pending_ = std::async(std::launch::async, [this, manifest = std::move(manifest),
                                             snapshot = std::move(snapshot)]() mutable {
    const auto tensors = std::move(snapshot);  // Freed as soon as it is written.
    write(std::move(manifest),
          [&](const TensorSlot& slot) { return std::span(tensors.at(slot.name)); });
  });
}

void CheckpointWriter::check() {
  if (pending_.valid() && pending_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    wait();
}

void CheckpointWriter::wait() {
  if (pending_.valid()) pending_.get();
}

void CheckpointWriter::write(Manifest manifest, const TensorReader& read) const {
  const std::string finished = join_path(options_.directory, std::to_string(manifest.step));
  const std::string partial = finished + std::string(kPartial);
  const auto write_tensors = [&](const char* file, const std::vector<TensorSlot>& slots) {
    if (slots.empty()) return;
    std::vector<StoredTensor> stored;
    for (const TensorSlot& slot : slots) stored.push_back({slot.name, DType::kFloat32, slot.shape});
    write_safetensors(join_path(partial, file), stored, [&](size_t index) {
      const std::span<const std::byte> bytes = read(slots[index]);
      manifest.tensors[slots[index].name] = {slots[index].shape, file, to_hex(checksum(bytes))};
      return bytes;
    });
  };
  try {
    make_directories(partial);
    write_tensors(kParametersFile, contents_.parameters);
    write_tensors(kOptimizerFile, contents_.optimizer);
    if (!contents_.tokenizer.empty()) {
      write_file(join_path(partial, kTokenizerFile), contents_.tokenizer);
      manifest.tokenizer_checksum = to_hex(checksum(contents_.tokenizer));
    }
    replace_file(join_path(partial, kManifestFile), manifest.to_text());
    rename_durably(partial, finished);
  } catch (const Error& error) {
    remove_tree(partial);
    fail("the checkpoint of step {} was not saved, and earlier ones are untouched: {}",
         manifest.step, error.what());
  }
  log_info("saved the checkpoint {}", finished);
  remove_old();
}

void CheckpointWriter::remove_old() const {
  const std::vector<int64_t> steps = saved_steps(options_.directory);
  for (int64_t i = 0; options_.keep && i < std::ssize(steps) - *options_.keep; ++i) {
    const std::string old = join_path(options_.directory, std::to_string(steps[i]));
    rename_durably(old, old + std::string(kPartial));
    remove_tree(old + std::string(kPartial));
  }
}

}  // namespace weft
