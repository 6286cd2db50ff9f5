#include "weft/checkpoint/writer.h"

#include <fmt/ranges.h>

#include "weft/backend/host.h"
#include "weft/base/brief_log.h"
#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/checkpoint/blocks.h"
#include "weft/checkpoint/snapshot.h"
#include "weft/io/file.h"
#include "weft/io/locations.h"
#include "weft/io/paths.h"
#include "weft/io/upload.h"

namespace weft {

CheckpointWriter::CheckpointWriter(CheckpointOptions options, CheckpointContents contents,
                                   Processes& processes)
    : options_(std::move(options)),
      contents_(std::move(contents)),
      processes_(processes),
      files_(max_file_bytes(options_.directory)),
      directory_(options_.directory) {
  if (!options_.is_local) require_whole_tensors();
  take_directory();
  plan(kParameterFiles, contents_.parameters);
  plan(kOptimizerFiles, contents_.optimizer);
}

// If the work throws, every rank does.
void CheckpointWriter::on_committing_ranks(Channel over, FunctionRef<void()> work) const {
  processes_.gather_results(over, [&] {
    if (commits()) work();
    return "";
  });
}

// A part that no rank holds would be saved as zeros, under a valid checksum.
void CheckpointWriter::require_whole_tensors() const {
  for (const std::vector<TensorSlot>* slots : {&contents_.parameters, &contents_.optimizer}) {
    std::string own;
    for (size_t index = 0; index < slots->size(); ++index) {
      for (const Piece& piece : (*slots)[index].pieces) {
        if (piece.is_first)
          own += fmt::format("{} {} {}\n", index, (piece.box & (*slots)[index].whole).elements(),
                             fmt::join(piece.box.origin, ","));
      }
    }
    const Strings all = processes_.all_gather(Channel::kMain, own);
    on_committing_ranks(Channel::kMain, [&] {
      const Strings pieces = split(join(all, ""), '\n');
      std::vector<int64_t> held(slots->size());
      for (const std::string& piece : std::set(pieces.begin(), pieces.end())) {
        const Strings words = split(piece, ' ');
        if (!piece.empty()) held.at(std::stoull(words[0])) += std::stoll(words[1]);
      }
      for (size_t index = 0; index < held.size(); ++index) {
        const TensorSlot& slot = (*slots)[index];
        if (held[index] == slot.whole.elements()) continue;
        fail(
            "this job's {} process(es) hold {} of the {} values of {}, so it cannot be saved; "
            "start every host's process as a rank of one job",
            processes_.size(), held[index], slot.whole.elements(), slot.name);
      }
    });
  }
}

void CheckpointWriter::take_directory() {
  const std::string& directory = options_.directory;
  const std::string lock = join_path(directory, kLockFile);
  const Strings marks = processes_.gather_results(Channel::kMain, [&]() -> std::string {
    if (!commits()) return "";
    claim_.emplace(lock, "stop it, or choose another run_name");
    directory_.tidy();
    return claim_->mark();
  });
  processes_.gather_results(Channel::kMain, [&] {
    if (!commits() && is_remote(directory)) require_writable(directory);
    if (!commits() && !Claim::has_mark(lock, marks[0])) {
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
  std::vector<TensorFiles::Block> blocks;
  for (const TensorSlot& slot : slots) {
    TensorSlot& saved = slots_[slot.name] = {slot.name, slot.whole, slot.buffer};
    for (const Piece& piece : slot.pieces) {
      if ((!piece.is_first && !options_.is_local) ||
          std::ranges::find(saved.pieces, piece.box, &Piece::box) != saved.pieces.end())
        continue;
      if (!is_alone || saved.pieces.empty())
        blocks.push_back({slot.name, slot.whole, is_alone ? slot.whole : piece.box & slot.whole});
      saved.pieces.push_back(piece);
    }
  }
  files_.add(is_alone ? prefix : fmt::format("{}-{:05}", prefix, processes_.rank()), blocks);
}

void CheckpointWriter::read_block(size_t index, const Buffers& buffers, ByteSink take) const {
  constexpr int64_t kSliceBytes = 4 << 20;
  const TensorFiles::Block& block = files_.blocks()[index];
  const TensorSlot& slot = slots_.at(block.tensor);
  for_each_slice(block.box, 0, kSliceBytes, [&](const Box& box) {
    std::vector<std::byte> bytes(box.elements() * size_of(DType::kFloat32));
    for (const Piece& piece : slot.pieces)
      read_overlap(*buffers.at(slot.buffer), piece, box, bytes);
    take(bytes);
  });
}

void CheckpointWriter::trust(const Checkpoint& resumed) {
  if (resumed.manifest() &&
      lies_within(resumed.path(), directory_.finished(resumed.manifest()->step)))
    directory_.trust(resumed.manifest()->step);
}

void CheckpointWriter::save(Manifest manifest, const Buffers& buffers, bool is_by_clock) {
  wait();
  Save save = {std::move(manifest), is_by_clock, {}};
  if (options_.in_background) {
    if (start_in_background(save, buffers)) return;
    log_info("a copy of the state does not fit in memory, so training pauses for each checkpoint");
    options_.in_background = false;
  }
  save.read_block = [&](size_t index, ByteSink take) { read_block(index, buffers, take); };
  write(save);
}

// Returns false if there is no room for the copy, or for the thread.
bool CheckpointWriter::start_in_background(Save save, const Buffers& buffers) {
  constexpr int64_t kSpareBytes = 256 << 20;  // For what training and the threads allocate.
  BufferParts parts;
  for (const auto& [name, slot] : slots_) {
    for (const Piece& piece : slot.pieces) parts[slot.buffer].insert(piece.device);
  }
  if (snapshot_bytes(buffers, parts) + kSpareBytes > cpu::address_space_left()) return false;
  try {
    save.read_block = [this, snapshot = std::make_shared<Buffers>(take_snapshot(buffers, parts))](
                          size_t index, ByteSink take) { read_block(index, *snapshot, take); };
    pending_ = std::async(std::launch::async, [this, save = std::move(save)]() mutable {
      write(std::exchange(save, {}));  // The copy is freed as soon as it is written.
    });
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  } catch (const std::system_error&) {
    return false;
  }
}

void CheckpointWriter::make_lasting(int64_t step) {
  wait();
  if (commits() && weft::make_lasting(directory_.finished(step))) prune(step);
}

void CheckpointWriter::keep_as_best(const BestCheckpoint& best, bool is_newest) {
  wait();
  on_committing_ranks(Channel::kMain, [&] {
    if (is_newest) mark_best(directory_.path(), best);
    options_.retention.keep_as_best(directory_, best.step);
    if (is_newest) prune(best.step);
  });
}

void CheckpointWriter::forget_best() {
  on_committing_ranks(Channel::kMain, [&] { weft::forget_best(directory_.path()); });
}

bool CheckpointWriter::is_busy() const {
  return pending_.valid() &&
         pending_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

void CheckpointWriter::check() {
  if (!is_busy()) wait();
}

void CheckpointWriter::wait() {
  if (pending_.valid()) pending_.get();
}

void CheckpointWriter::require_folder() const {
  on_committing_ranks(Channel::kMain, [&] {
    if (!claim_->seems_held()) fail("{}", describe_loss());
  });
}

std::string CheckpointWriter::describe_loss() const {
  const std::string& path = options_.directory;
  if (const std::string lock = claim_->present_path(); !lock.empty())
    return fmt::format("{} has been moved to {}", path, parent_of(lock));
  if (is_file(join_path(path, kLockFile))) return "another job has taken over " + path;
  return fmt::format("{} has vanished, or lost its {}", path, kLockFile);
}

void CheckpointWriter::write(const Save& save) {
  try {
    write_to(directory_, save);
  } catch (const Error& error) {
    rescue(save, error.what());
  }
  log_detail("saved the checkpoint {}", directory_.finished(save.manifest.step));
  if (commits()) prune(save.manifest.step);  // Every rank has committed by now.
}

void CheckpointWriter::prune(int64_t newest) {
  try {
    options_.retention.prune(directory_, newest);
  } catch (const Error& error) {
    log_warning("an older checkpoint stays until the next save: {}", error.what());
  }
}

// Making the directory again could put checkpoints under a mount point, or beside another job's.
void CheckpointWriter::rescue(const Save& save, const std::string& cause) const {
  const int64_t step = save.manifest.step;
  std::string failure = cause;
  std::string saved;
  try {
    const CheckpointDirectory refuge(processes_.gather_results(channel(), [&]() -> std::string {
      if (!commits()) return "";
      if (!claim_->is_held()) return options_.is_local ? "" : find_refuge();
      directory_.discard(step);
      return "";
    })[0]);
    if (!refuge.path().empty()) {
      const Strings found = processes_.gather_results(channel(), [&] {
        return commits() && is_file(join_path(refuge.finished(step), kManifestFile)) ? "has" : "";
      });
      if (found[0].empty()) write_to(refuge, save);
      saved = refuge.finished(step);
    }
  } catch (const Error& error) {
    if (error.what() != cause) failure += fmt::format("; and then {}", error.what());
  }
  if (saved.empty())
    fail("the checkpoint of step {} was not saved, and earlier ones are untouched: {}", step,
         failure);
  fail(
      "{}. Step {} is saved at {}; to go on, give that run's base_output_directory and run_name, "
      "or move it back",
      commits() ? describe_loss() : cause, step, saved);
}

// Where the directory went; or else that of a new run beside it, or in the working directory.
std::string CheckpointWriter::find_refuge() const {
  if (const std::string lock = claim_->present_path(); !lock.empty()) return parent_of(lock);
  const std::string old = absolute_path(options_.directory);
  std::string run = fmt::format("{}-rescued-{}", parent_of(old), claim_->mark());
  if (!is_remote(run) && !is_directory(parent_of(run))) run = absolute_path(base_name(run));
  std::string refuge = join_path(run, base_name(old));
  make_directories(refuge);
  return refuge;
}

void CheckpointWriter::write_to(const CheckpointDirectory& directory, const Save& save) const {
  const int64_t step = save.manifest.step;
  const auto require_claim = [&] {
    if (&directory == &directory_ && !claim_->is_held()) fail("{}", describe_loss());
  };
  on_committing_ranks(channel(), require_claim);
  Strings written = processes_.gather_results(channel(), [&] {
    directory.begin(step);
    Manifest own;
    own.tensors = files_.write(directory.unfinished(step), save.read_block);
    return own.to_text();
  });
  if (options_.is_local) written = {written[processes_.rank()]};
  on_committing_ranks(channel(), [&] {
    Manifest manifest = save.manifest;
    for (const std::string& text : written) {
      for (const auto& [name, own] : Manifest::from_text(text).tensors) {
        TensorRecord& all =
            manifest.tensors.try_emplace(name, TensorRecord{own.shape}).first->second;
        all.chunks.insert(all.chunks.end(), own.chunks.begin(), own.chunks.end());
      }
    }
    require_claim();
    commit(directory, std::move(manifest), save.is_by_clock);
  });
}

void CheckpointWriter::commit(const CheckpointDirectory& directory, Manifest manifest,
                              bool is_by_clock) const {
  const std::string folder = directory.unfinished(manifest.step);
  if (!contents_.tokenizer.empty()) {
    write_file(join_path(folder, kTokenizerFile), contents_.tokenizer);
    manifest.tokenizer_checksum = to_hex(checksum(contents_.tokenizer));
  }
  if (is_by_clock)
    write_file(join_path(folder, kClockMark),
               "The run's next checkpoint replaces this one, unless this file is removed.\n");
  for (const int64_t step :
       options_.is_local ? saved_steps(options_.directory) : std::vector<int64_t>()) {
    // The run went on from an earlier step, so these were not complete on every rank.
    if (step >= manifest.step) directory.remove(step);
  }
  directory.commit(manifest.step, manifest.to_text());
}

}  // namespace weft
