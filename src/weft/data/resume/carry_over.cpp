#include "weft/data/resume/carry_over.h"

#include <algorithm>
#include <set>

#include "weft/base/log.h"
#include "weft/data/indexed_source.h"
#include "weft/data/resume/listing.h"
#include "weft/data/stream/streamed_source.h"

namespace weft {
namespace {

[[noreturn]] void refuse_legacy_change(const std::string& name) {
  fail(
      "cannot keep the place in {}: this epoch was begun by a release of Weft that saved too "
      "little to follow a change of its files. Restore them, and any mixture file, as they were; "
      "max_bad_records skips bad records. Or give the files new names, to read them from their "
      "start",
      name);
}

std::vector<FileSet> files_still_there(const DataOptions& saved) {
  try {
    return find_data(saved.files);
  } catch (const Error&) {
    return {};
  }
}

bool shares_a_file(const FileSet& set, const std::vector<FileSet>& others) {
  std::set<std::string> paths;
  for (const FileSet& other : others) {
    for (const DataFile& file : other.files) paths.insert(canonical_path(file.path));
  }
  return std::ranges::any_of(
      set.files, [&](const DataFile& file) { return paths.contains(canonical_path(file.path)); });
}

// Nothing unless these are the files that were read. With `may_be_repaired`, an indexed file's
// lines may have been edited. The layout of streamed files is left out, since it takes in their
// weights.
std::optional<std::vector<StreamState>> legacy_states_of(
    const std::vector<FileSet>& sets, bool may_be_repaired, const DataPosition& position,
    const SavedFingerprint& fingerprint, const DataOptions& saved,
    const std::optional<Tokenizer>& tokenizer, Processes& processes) {
  const auto counts_in = [](std::string_view text) { return text.substr(0, text.rfind(' ')); };
  if (!fingerprint.is_indexed()) {
    if (sets.empty() || counts_in(summary_of(sets)) != counts_in(fingerprint.summary))
      return std::nullopt;
    return StreamedSource(saved, sets, tokenizer, processes, true, RowReading::kOwnFields)
        .legacy_states(position);
  }
  if (!can_be_indexed(sets, std::numeric_limits<int64_t>::max())) return std::nullopt;
  IndexedSource source(saved, sets[0], tokenizer, processes, true, RowReading::kOwnFields);
  if (may_be_repaired ? counts_in(source.fingerprint()) != counts_in(fingerprint.summary)
                      : source.fingerprint() != fingerprint.summary)
    return std::nullopt;
  return std::vector{source.legacy_state(position, std::ssize(sets[0].files))};
}

bool is_tied_to_its_files(const StreamState& state) {
  return state.legacy || std::ranges::count(state.marks, ReadMark::kPermuted, &ReadMark::order) > 0;
}

// Gives the plans the files' new indices, and the new files a plan.
void follow_files(StreamState& state, const std::vector<PlannedFile>& former, const FileSet& set) {
  const std::vector<FileExtent> extents = extents_of(set);
  std::vector<FileExtent> former_extents;
  std::vector<bool> is_old(extents.size());
  int64_t dropped = 0;
  int64_t resized = 0;
  for (const auto& [index, extent] : former) {
    former_extents.push_back(extent);
    if (index == PlannedFile::kGone) {
      ++dropped;
    } else {
      is_old[index] = true;
      resized += extents[index] != extent ? 1 : 0;
    }
  }
  std::vector<PlannedFile> added;
  for (int64_t index = 0; index < std::ssize(extents); ++index) {
    if (!is_old[index]) added.push_back({index, extents[index]});
  }
  const bool has_changed = dropped + resized + std::ssize(added) > 0;
  if (has_changed && is_tied_to_its_files(state)) refuse_legacy_change(name_of(set));
  for (EpochPlan& plan : state.plans) {
    std::vector<PlannedFile> files = plan.files(former_extents);
    for (PlannedFile& file : files) {
      if (file.index != PlannedFile::kGone) file.index = former[file.index].index;
    }
    plan.set_files(files, extents);
  }
  if (!added.empty() && !state.plans.empty())
    state.plans.emplace_back(EpochPlan{.first_window = state.window}).set_files(added, extents);
  log_info("{} keeps its place in epoch {}{}", name_of(set), state.epoch + 1,
           has_changed ? fmt::format("; files dropped: {}, repaired: {}, new: {}", dropped, resized,
                                     added.size())
                       : "");
}

}  // namespace

SavedReading legacy_reading(const DataPosition& position, const SavedFingerprint& fingerprint,
                            const DataOptions& saved, const std::vector<FileSet>& sets,
                            const std::optional<Tokenizer>& tokenizer, Processes& processes) {
  if (position == DataPosition()) return {};
  const std::vector<FileSet> named = files_still_there(saved);
  // The files may have moved.
  for (const std::vector<FileSet>* former : {&named, &sets}) {
    if (const auto states = legacy_states_of(*former, former == &named, position, fingerprint,
                                             saved, tokenizer, processes))
      return {list_sources(*former, processes), *states};
  }
  const auto* grain = std::get_if<GrainFiles>(&saved.files.train.catalog);
  for (const FileSet& set : sets) {
    const std::string name = name_of(set);
    const std::string stem = name.substr(0, name.find_last_of(".*"));
    if (shares_a_file(set, named) ||
        (named.empty() && grain != nullptr && grain->patterns.find(stem) != std::string::npos))
      refuse_legacy_change(name);
  }
  return {};
}

std::vector<StreamState> carry_states(const SavedReading& saved, const Json& now,
                                      const std::vector<FileSet>& sets) {
  if (saved.sources.size() != saved.states.size()) refuse_position();
  std::vector<StreamState> states(sets.size());
  for (size_t i = 0; i < sets.size(); ++i) {
    if (const auto former = find_former_source(saved.sources, now.at(i), sets[i])) {
      follow_files(states[i] = saved.states[former->source], former->files, sets[i]);
    } else {
      log_info("{} is new, and is read from its start", name_of(sets[i]));
    }
  }
  return states;
}

}  // namespace weft
