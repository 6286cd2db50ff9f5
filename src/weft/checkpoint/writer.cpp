#include "weft/checkpoint/writer.h"

#include <fmt/ranges.h>

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/checkpoint/blocks.h"
#include "weft/checkpoint/reader.h"
#include "weft/io/paths.h"
#include "weft/io/safetensors.h"

namespace weft {
CheckpointWriter::CheckpointWriter(CheckpointOptions options, CheckpointContents contents,
                                   Processes& processes)
    : options_(std::move(options)),
      contents_(std::move(contents)),
      processes_(processes),
      directory_(options_.directory) {
  take_directory();
  plan(kParameterFiles, contents_.parameters);
  plan(kOptimizerFiles, contents_.optimizer);
}

void CheckpointWriter::take_directory() {
  const std::string& directory = options_.directory;
  const Strings marks =
      processes_.gather_results(Channel::kMain, [&] { return commits() ? directory_.take() : ""; });
  processes_.gather_results(Channel::kMain, [&] {
    if (!commits() && is_remote(directory)) require_writable(directory);
    if (!commits() && !directory_.has_mark(marks[0])) {
      fail(
          "{} is not the folder that rank 0 sees; put base_output_directory on a shared file "
          "system",
          directory);
    }
    return "";
  });
}

// One process holds everything anyway, and writes whole tensors for other tools to read.
void CheckpointWriter::plan(const std::string& prefix, const std::vector<TensorSlot>& slots) {
  const bool is_alone = processes_.size() == 1;
  const std::string file = is_alone
                               ? prefix + ".safetensors"
                               : fmt::format("{}-{:05}.safetensors", prefix, processes_.rank());
  for (const TensorSlot& slot : slots) {
    std::vector<Box> boxes;
    for (const Piece& piece : slot.pieces) {
      const Box box = is_alone ? slot.whole : piece.box & slot.whole;
      if ((!piece.is_first && !options_.is_local) ||
          std::find(boxes.begin(), boxes.end(), box) != boxes.end())
        continue;
      boxes.push_back(box);
      chunks_.push_back(
          {&slot,
           {box, file,
            box == slot.whole ? slot.name
                              : fmt::format("{}@{}", slot.name, fmt::join(box.origin, ","))}});
    }
  }
}

std::vector<std::byte> CheckpointWriter::copy_of(size_t index, const Buffers& buffers) const {
  const auto& [slot, chunk] = chunks_[index];
  std::vector<std::byte> bytes(chunk.box.elements() * size_of(DType::kFloat32));
  for (const Piece& piece : slot->pieces) {
    if (piece.is_first || options_.is_local)
      read_overlap(*buffers.at(slot->buffer), piece, chunk.box, bytes);
  }
  return bytes;
}

void CheckpointWriter::save(Manifest manifest, const Buffers& buffers) {
  wait();
  if (!options_.in_background) {
    std::vector<std::byte> current;
    return write(std::move(manifest), [&](size_t index) {
      return std::span<const std::byte>(current = copy_of(index, buffers));
    });
  }
  std::vector<std::vector<std::byte>> snapshot;
  for (size_t index = 0; index < chunks_.size(); ++index)
    snapshot.push_back(copy_of(index, buffers));
  pending_ = std::async(std::launch::async, [this, manifest = std::move(manifest),
                                             snapshot = std::move(snapshot)]() mutable {
    const auto copies = std::move(snapshot);  // Freed as soon as it is written.
    write(std::move(manifest), [&](size_t index) { return std::span(copies[index]); });
  });
}

void CheckpointWriter::check() {
  if (pending_.valid() && pending_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    wait();
}

void CheckpointWriter::wait() {
  if (pending_.valid()) pending_.get();
}

void CheckpointWriter::require_folder() const {
  processes_.gather_results(Channel::kMain, [&] {
    if (commits() && !is_remote(options_.directory)) directory_.require_held();
    return "";
  });
}

void CheckpointWriter::write(Manifest manifest, const ChunkReader& read) const {
  const std::string partial = directory_.unfinished(manifest.step);
  try {
    processes_.gather_results(channel(), [&] {
      if (commits()) directory_.require_held();
      return "";
    });
    Strings written =
        processes_.gather_results(channel(), [&] { return write_chunks(partial, read).to_text(); });
    if (options_.is_local) written = {written[processes_.rank()]};
    processes_.gather_results(channel(), [&] {
      if (!commits()) return "";
      for (const std::string& text : written) {
        for (const auto& [name, own] : Manifest::from_text(text).tensors) {
          TensorRecord& all =
              manifest.tensors.try_emplace(name, TensorRecord{own.shape}).first->second;
          all.chunks.insert(all.chunks.end(), own.chunks.begin(), own.chunks.end());
        }
      }
      commit(manifest);
      return "";
    });
  } catch (const Error& error) {
    if (commits()) directory_.discard(manifest.step);
    fail("the checkpoint of step {} was not saved, and earlier ones are untouched: {}",
         manifest.step, error.what());
  }
  log_info("saved the checkpoint {}", directory_.finished(manifest.step));
  // Every rank has committed by now, so an older one can go.
  const std::vector<int64_t> steps =
      commits() && options_.keep ? saved_steps(options_.directory) : std::vector<int64_t>();
  for (int64_t i = 0; options_.keep && i < std::ssize(steps) - *options_.keep; ++i)
    directory_.remove(steps[i]);
}

// Returns a manifest of this rank's chunks.
Manifest CheckpointWriter::write_chunks(const std::string& directory,
                                        const ChunkReader& read) const {
  make_directories(directory);
  Manifest own;
  for (size_t first = 0, end = 0; first < chunks_.size(); first = end) {
    const std::string& file = chunks_[first].chunk.file;
    std::vector<StoredTensor> stored;
    for (; end < chunks_.size() && chunks_[end].chunk.file == file; ++end) {
      stored.push_back({chunks_[end].chunk.name, DType::kFloat32, chunks_[end].chunk.box.shape});
    }
    write_safetensors(join_path(directory, file), stored, [&](size_t index) {
      const auto& [slot, chunk] = chunks_[first + index];
      const std::span<const std::byte> bytes = read(first + index);
      TensorRecord& record =
          own.tensors.try_emplace(slot->name, TensorRecord{slot->whole.shape}).first->second;
      record.chunks.emplace_back(chunk).checksum = to_hex(checksum(bytes));
      return bytes;
    });
  }
  return own;
}

void CheckpointWriter::commit(Manifest manifest) const {
  if (!contents_.tokenizer.empty()) {
    write_file(join_path(directory_.unfinished(manifest.step), kTokenizerFile),
               contents_.tokenizer);
    manifest.tokenizer_checksum = to_hex(checksum(contents_.tokenizer));
  }
  for (const int64_t step :
       options_.is_local ? saved_steps(options_.directory) : std::vector<int64_t>()) {
    // The run went on from an earlier step, so these were not complete on every rank.
    if (step >= manifest.step) directory_.remove(step);
  }
  directory_.commit(manifest.step, manifest.to_text());
}

}  // namespace weft
