#include "weft/data/resume/listing.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "weft/base/checksum.h"
#include "weft/data/formats/scanner.h"
#include "weft/data/resume/list_sketch.h"
#include "weft/data/shared_work.h"
#include "weft/io/json.h"

namespace weft {
namespace {

// Checkpoints hold checksums of what these choose, so they are part of their format.
constexpr int64_t kMostBytesChecked = 256 << 20;
constexpr int64_t kMostFilesChecked = 4096;
constexpr int64_t kSampledFiles = 64;
constexpr int64_t kSampledBlocks = 256;
constexpr int64_t kSampleBytes = 4 << 10;

constexpr int64_t kCellsOfAllSources = 1200;
constexpr int64_t kFewestCells = 40;
constexpr int64_t kWitnesses = 4;
constexpr int kListingThreads = 16;

uint64_t short_sum(std::string_view bytes, uint64_t seed = 0) {
  return static_cast<uint64_t>(short_id(checksum(bytes, seed))) + 1;
}

std::string layout_of(const FileSet& set) {
  std::string facts;
  for (const DataFile& file : set.files) {
    facts +=
        fmt::format("{} {} {} {};", static_cast<int>(file.format), file.size, file.first, file.end);
  }
  return facts;
}

// Where the last `depth` parts of a path start.
size_t tail_of(const std::string& path, int64_t depth) {
  size_t start = path.size();
  for (; depth > 0 && start != std::string::npos && start > 0; --depth)
    start = path.rfind('/', start - 1);
  return start == std::string::npos || depth > 0 ? 0 : start + 1;
}

// How many parts of their paths tell the files apart.
int64_t naming_depth(const FileSet& set) {
  constexpr int64_t kDeepest = 8;
  int64_t depth = 1;
  for (; depth < kDeepest; ++depth) {
    std::set<std::string> tails;
    for (const DataFile& file : set.files)
      tails.insert(file.path.substr(tail_of(file.path, depth)));
    if (tails.size() == set.files.size()) break;
  }
  return depth;
}

uint64_t folder_of(const FileSet& set, int64_t depth) {
  const std::string& path = set.files[0].path;
  const std::string folder = path.substr(0, tail_of(path, depth));
  return short_sum(canonical_path(folder.empty() ? "." : folder));
}

std::vector<SketchItem> items_of(const FileSet& set, int64_t depth) {
  const std::vector<FileExtent> extents = extents_of(set);
  std::set<uint64_t> names;
  std::vector<SketchItem> items;
  for (const DataFile& file : set.files) {
    // A slice that starts elsewhere has other records.
    const std::string text =
        fmt::format("{} {}", file.path.substr(tail_of(file.path, depth)), file.first);
    uint64_t name = short_sum(text);
    while (!names.insert(name).second) name = short_sum(text, name);
    const auto& [size, is_sequential] = extents[items.size()];
    items.push_back({name, static_cast<uint64_t>(2 * size + (is_sequential ? 1 : 0))});
  }
  return items;
}

FileExtent extent_in(const SketchItem& item) {
  return {static_cast<int64_t>(item.value / 2), item.value % 2 == 1};
}

// A file of the same name that has changed more than this is another file.
bool could_be_repair(const SketchItem& before, const SketchItem& after) {
  constexpr int64_t kSmallChange = 1 << 10;
  const int64_t size = extent_in(before).size;
  return std::abs(extent_in(after).size - size) <= std::max(kSmallChange, size / 8);
}

uint64_t head_of(const DataFile& file) {
  return short_sum(open_listed(file).read_at(0, std::min(file.size, kSampleBytes)));
}

// Of the whole file without a count of blocks. Blocks are evenly spaced, from its start to its end.
uint64_t sum_of_contents(const File& file, std::optional<int64_t> blocks) {
  constexpr int64_t kWholeBlockBytes = 4 << 20;
  const int64_t size = file.size();
  uint64_t sum = 0;
  if (!blocks || *blocks * kSampleBytes >= size) {
    for (int64_t at = 0; at < size; at += kWholeBlockBytes)
      sum = checksum(file.read_at(at, std::min(kWholeBlockBytes, size - at)), sum);
    return sum;
  }
  for (int64_t i = 0; i < *blocks; ++i)
    sum = checksum(file.read_at(rescale(size - kSampleBytes, i, *blocks - 1), kSampleBytes), sum);
  return sum;
}

bool is_checked_whole(const FileSet& set) {
  return set.bytes() <= kMostBytesChecked && std::ssize(set.files) <= kMostFilesChecked;
}

// For each file, or 0 for one that is not sampled.
std::vector<uint64_t> contents_of_files(const FileSet& set, Processes& processes) {
  const int64_t files = std::ssize(set.files);
  const bool is_whole = is_checked_whole(set);
  const int64_t count = is_whole ? files : std::min(files, kSampledFiles);
  const auto blocks = is_whole ? std::nullopt : std::optional(kSampledBlocks / count);
  const auto index_of = [&](int64_t i) { return rescale(files - 1, i, count - 1); };
  const auto sum_one = [&](size_t i) {
    const DataFile& file = set.files[index_of(i)];
    uint64_t sum = sum_of_contents(open_listed(file), blocks);
    if (file.format == Format::kMegatron)
      sum += sum_of_contents(File::open(file.path.substr(0, file.path.size() - 3) + "idx"), blocks);
    return std::vector{(sum >> 32) + 1};
  };
  std::vector<uint64_t> sums(files);
  for (int64_t i = 0; const std::vector<uint64_t>& sum :
                      make_together(processes, Channel::kMain, count, sum_one, kListingThreads))
    sums[index_of(i++)] = sum[0];
  return sums;
}

// Which local files these are, and when they were last written. A copy has another identity, so
// only an edit in place changes the second alone.
Json stamps_of(const FileSet& set) {
  constexpr unsigned kWanted = STATX_INO | STATX_BTIME | STATX_MTIME;
  std::string identities;
  std::string times;
  for (const DataFile& file : set.files) {
    struct statx facts {};
    if (is_remote(file.path) || statx(AT_FDCWD, file.path.c_str(), 0, kWanted, &facts) != 0 ||
        (facts.stx_mask & kWanted) != kWanted)
      return nullptr;
    identities +=
        fmt::format("{} {} {};", facts.stx_ino, facts.stx_btime.tv_sec, facts.stx_btime.tv_nsec);
    times += fmt::format("{} {};", facts.stx_mtime.tv_sec, facts.stx_mtime.tv_nsec);
  }
  return {short_sum(identities), short_sum(times)};
}

Json list_source(const FileSet& set, const std::vector<uint64_t>& contents, int64_t cells) {
  const int64_t files = std::ssize(set.files);
  const int64_t depth = naming_depth(set);
  const std::vector<SketchItem> items = items_of(set, depth);
  Json source = {{"count", files},
                 {"layout", short_sum(layout_of(set))},
                 {"contents", short_id(checksum(std::as_bytes(std::span(contents))))},
                 {"stamps", is_checked_whole(set) ? Json() : stamps_of(set)},
                 {"depth", depth},
                 {"folder", folder_of(set, depth)}};
  const int64_t witnesses = std::min(files, kWitnesses);
  for (int64_t i = 0; i < witnesses; ++i) {
    const int64_t file = rescale(files - 1, i, witnesses - 1);
    source["witnesses"].push_back({items[file].name, items[file].value, head_of(set.files[file])});
  }
  if (files > cells) {
    source["sketch"] = sketch_list(items, cells);
  } else {
    for (int64_t i = 0; i < files; ++i)
      source["files"].push_back({items[i].name, items[i].value, contents[i]});
  }
  return source;
}

bool is_same_data(const Json& saved, const Json& now) {
  return saved.at("layout") == now.at("layout") && saved.at("contents") == now.at("contents");
}

// A set's files, under the names that a saved source gave its own.
class PresentFiles {
 public:
  PresentFiles(const FileSet& set, int64_t depth)
      : set_(set), folder_(folder_of(set, depth)), items_(items_of(set, depth)) {
    for (int64_t i = 0; i < std::ssize(items_); ++i) indices_[items_[i].name] = i;
  }

  bool is_in_folder_of(const Json& saved) const { return saved.at("folder") == folder_; }

  // Nothing if none of the saved source's files is here.
  std::optional<std::vector<PlannedFile>> former_files(const Json& saved) const {
    // Other data may have the same names and sizes, but not in the same folder.
    const bool has_witness = std::ranges::any_of(saved.at("witnesses"), [&](const Json& witness) {
      const int64_t index = index_of({witness.at(0), witness.at(1)});
      return index != PlannedFile::kGone &&
             (is_in_folder_of(saved) || witness.at(2) == head_of(set_.files[index]));
    });
    if (!has_witness && !is_in_folder_of(saved)) return std::nullopt;
    const std::optional<std::vector<SketchItem>> former = former_items(saved);
    if (!former && has_witness) {
      fail(
          "too many of the files {} have been dropped, changed or added for the rest to keep their "
          "places. Make the change in steps, with a checkpoint after each, or give new files as a "
          "source of their own",
          name_of(set_));
    }
    std::vector<PlannedFile> files;
    for (const SketchItem& item : former.value_or(std::vector<SketchItem>()))
      files.push_back({index_of(item), extent_in(item)});
    if (std::ranges::count(files, PlannedFile::kGone, &PlannedFile::index) == std::ssize(files))
      return std::nullopt;
    return files;
  }

 private:
  int64_t index_of(const SketchItem& former) const {
    const auto found = indices_.find(former.name);
    return found != indices_.end() && could_be_repair(former, items_[found->second])
               ? found->second
               : PlannedFile::kGone;
  }

  std::optional<std::vector<SketchItem>> former_items(const Json& saved) const {
    if (saved.contains("sketch")) return recover_list(saved["sketch"], items_);
    std::vector<SketchItem> items;
    for (const Json& file : saved.at("files")) items.push_back({file.at(0), file.at(1)});
    return items;
  }

  const FileSet& set_;
  uint64_t folder_;
  std::vector<SketchItem> items_;
  std::unordered_map<uint64_t, int64_t> indices_;
};

}  // namespace

std::string summary_of(const std::vector<FileSet>& sets) {
  int64_t files = 0;
  int64_t bytes = 0;
  std::string facts;
  for (const FileSet& set : sets) {
    files += std::ssize(set.files);
    bytes += set.bytes();
    facts += fmt::format("{:.6g}:{}", set.weight / sets[0].weight, layout_of(set));
  }
  return fmt::format("{} files of {} bytes with layout {}", files, bytes, to_hex(checksum(facts)));
}

Json list_sources(const std::vector<FileSet>& sets, Processes& processes) {
  std::vector<std::vector<uint64_t>> contents;
  for (const FileSet& set : sets) contents.push_back(contents_of_files(set, processes));
  // Folders and stamps may differ from host to host.
  return parse_json(processes.gather_results(Channel::kMain, [&] {
    Json sources = Json::array();
    const int64_t cells = std::max(kFewestCells, kCellsOfAllSources / std::ssize(sets));
    for (size_t i = 0; i < sets.size() && processes.rank() == 0; ++i)
      sources.push_back(list_source(sets[i], contents[i], cells));
    return dump_json(sources);
  })[0]);
}

int64_t count_listed_files(const Json& source) { return json_count(source.at("count"), "count"); }

Strings edits_since(const Json& saved, const Json& now, const std::vector<FileSet>& sets) {
  Strings edits;
  for (size_t source = 0; source < sets.size(); ++source) {
    const Json& before = saved.at(source);
    const Json& after = now.at(source);
    std::string name = name_of(sets[source]);
    if (!is_same_data(before, after)) {
      for (size_t i = 0; before.contains("files") && i < sets[source].files.size(); ++i) {
        if (before["files"].at(i).at(2) != after.at("files").at(i).at(2))
          name = sets[source].files[i].path;
      }
      edits.push_back(
          fmt::format("the training data {} has its old size, and other contents", name));
    } else if (const Json& then = before.at("stamps"), &stamps = after.at("stamps");
               !then.is_null() && !stamps.is_null() && then.at(0) == stamps[0] && then != stamps) {
      edits.push_back(fmt::format("the training data {} has been written to", name));
    }
  }
  return edits;
}

std::optional<FormerSource> find_former_source(const Json& saved, const Json& now,
                                               const FileSet& set) {
  std::map<int64_t, PresentFiles> by_depth;
  std::optional<FormerSource> best;
  std::pair<int64_t, bool> best_fit = {};
  for (size_t source = 0; source < saved.size(); ++source) {
    const int64_t depth = saved[source].at("depth");
    const PresentFiles& named = by_depth.try_emplace(depth, set, depth).first->second;
    std::optional<std::vector<PlannedFile>> files;
    if (is_same_data(saved[source], now)) {  // Whatever its files are called.
      files.emplace();
      for (const FileExtent& extent : extents_of(set))
        files->push_back({std::ssize(*files), extent});
    } else {
      files = named.former_files(saved[source]);
    }
    if (!files) continue;
    const std::pair fit = {
        std::ssize(*files) - std::ranges::count(*files, PlannedFile::kGone, &PlannedFile::index),
        named.is_in_folder_of(saved[source])};
    if (fit <= best_fit) continue;
    best_fit = fit;
    best = {source, std::move(*files)};
  }
  return best;
}

}  // namespace weft
