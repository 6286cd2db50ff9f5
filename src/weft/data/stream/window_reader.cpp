#include "weft/data/stream/window_reader.h"

#include <sys/resource.h>

#include <algorithm>

#include "weft/base/arithmetic.h"
#include "weft/base/byte_reader.h"
#include "weft/base/checksum.h"
#include "weft/base/log.h"
#include "weft/base/threads.h"
#include "weft/data/shared_work.h"

namespace weft {
namespace {

// They decide how many windows an epoch has, so they are part of the checkpoints' format.
constexpr int64_t kRecordCost = 64;
constexpr int64_t kProbedFiles = 8;
constexpr int64_t kProbedCost = 256 << 10;
constexpr int64_t kFewestLanesOfWindow = 32;
constexpr int64_t kMostWindowsReadAsOne = 4;

// A mixture's lanes hold more files open than the usual soft limit allows.
void allow_many_open_files() {
  constexpr rlim_t kWanted = 1 << 14;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= kWanted) return;
  limit.rlim_cur = std::min(kWanted, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

// A record that names an image says little of its size.
WindowReader::WindowReader(const StreamInput& input, const StreamOptions& options)
    : input_(input),
      options_(options),
      extents_(extents_of(input.set)),
      record_cost_(input.column.has_images() ? options.sizes.window_bytes_per_lane : kRecordCost),
      scratch_(options.sizes.plain_scratch),
      copies_(extents_.size()) {
  allow_many_open_files();
}

WindowReader::Probe WindowReader::probe(const DataFile& file) const {
  DataFile whole = file;
  std::tie(whole.first, whole.end) = std::pair(0, DataFile().end);
  if (file.format == Format::kMegatron) return {2 * file.size, file.size};  // At 16 bits a token.
  const std::unique_ptr<Scanner> scanner = scan_range(whole, input_.column);
  Probe found = {.bytes = file.size};
  while (const std::optional<StoredRecord> record = scanner->next()) {
    found.cost += std::ssize(record->bytes) + record_cost_;
    if (found.cost < kProbedCost) continue;
    found.bytes = rescale(file.size, scanner->share(), kWholeShare);
    break;
  }
  found.grain = scanner->grain();
  return found;
}

WindowReader::Probe WindowReader::probe(const std::vector<PlannedFile>& files) const {
  std::vector<int64_t> there;
  for (const auto& [index, extent] : files) {
    if (index != PlannedFile::kGone && extent.size > 0) there.push_back(index);
  }
  const int64_t count = std::min(kProbedFiles, std::ssize(there));
  const auto probe_one = [&](size_t i) {
    const int64_t index = there[rescale(std::ssize(there), 2 * i + 1, 2 * count)];
    Probe found = probe(input_.set.files[index]);
    if (extents_[index].is_sequential) found.grain = 0;  // It says nothing of the others'.
    return std::vector{found};
  };
  Probe sum;
  for (const std::vector<Probe>& found :
       make_together(input_.processes, options_.channel, count, probe_one, kMostStreamThreads)) {
    sum = {sum.cost + found[0].cost, sum.bytes + found[0].bytes,
           std::max(sum.grain, found[0].grain)};
  }
  // The starts of files may have only short records.
  sum.cost = std::max(sum.cost, sum.bytes / 2);
  return sum;
}

// Each process copies what its own lanes read. Gives the cost of every copy, by its file in the
// plan.
std::map<int64_t, int64_t> WindowReader::copy_files(const OpenPlan& open) {
  const std::vector<PlannedFile>& files = open.strata->files();
  std::set<int64_t> own;
  for (const auto& lane : open.lanes) {
    for (auto [file, end] = open.strata->files_of(lane.first); file < end; ++file) {
      if (open.strata->is_copied(file) && files[file].index != PlannedFile::kGone) own.insert(file);
    }
  }
  std::vector<int64_t> missing;
  int64_t bytes = 0;
  for (const int64_t file : own) {
    if (copies_[files[file].index]) continue;
    bytes += extents_[missing.emplace_back(files[file].index)].size;
  }
  if (bytes > ShuffleSizes().small_source) {
    log_info(
        "copying {} of data to TMPDIR to shuffle it, since it can be read only in large pieces",
        format_bytes(bytes));
  }
  std::map<int64_t, int64_t> costs;
  for (const std::string& message : input_.processes.gather_results(options_.channel, [&] {
         for_each_on_threads(std::ssize(missing), kMostStreamThreads, [&](int64_t i) {
           copies_[missing[i]] = std::make_unique<ScratchCopy>(
               input_.set.files[missing[i]], input_.column, record_cost_, scratch_);
         });
         std::string found;
         for (const int64_t file : own)
           found.append(bytes_of(file)).append(bytes_of(copies_[files[file].index]->cost()));
         return found;
       })) {
    for (ByteReader reader(message); !reader.rest().empty();) {
      const auto file = reader.fixed<int64_t>();
      costs[file] = reader.fixed<int64_t>();
    }
  }
  return costs;
}

void WindowReader::start(std::vector<EpochPlan>& plans) {
  plans_.clear();
  int64_t end = 0;
  for (EpochPlan& plan : plans) {
    std::vector<PlannedFile> files = plan.files(extents_);
    Probe sample;
    if (plan.windows == 0) {
      const bool has_all = plan.runs.size() == 1 && plan.runs[0].count == std::ssize(extents_);
      sample = has_all && probe_of_all_ ? *probe_of_all_ : probe(files);
      if (has_all) probe_of_all_ = sample;
      plan.grain = sample.grain;
    }
    OpenPlan open = {plan,
                     std::make_unique<Strata>(std::move(files), plan, options_.sizes),
                     {plan.lanes, input_.processes.size()}};
    for (const int64_t lane : open.sharing.lanes_of(input_.processes.rank()))
      open.lanes.emplace_back(lane, Stratum(*open.strata, lane));
    const std::map<int64_t, int64_t> costs = copy_files(open);
    if (plan.windows == 0) {
      int64_t cost = 0;
      int64_t other_bytes = 0;
      for (int64_t file = 0; const PlannedFile& planned : open.strata->files()) {
        const auto copied = costs.find(file++);
        copied != costs.end() ? cost += copied->second : other_bytes += planned.extent.size;
      }
      cost += rescale(other_bytes, sample.cost, sample.bytes);
      const int64_t windows = ceil_div(
          cost, std::max(plan.lanes, kFewestLanesOfWindow) * options_.sizes.window_bytes_per_lane);
      // Files that join an epoch are spread over the rest of it.
      open.plan.windows = plan.windows =
          std::max({int64_t{1}, plan.key && windows <= kMostWindowsReadAsOne ? 1 : windows,
                    end - plan.first_window});
    }
    end = std::max(end, plan.first_window + plan.windows);
    plans_.push_back(std::move(open));
  }
}

std::vector<WindowReader::Unparsed> WindowReader::read_lane(int64_t plan, int64_t lane,
                                                            int64_t window) {
  OpenPlan& open = plans_[plan];
  const auto index_of = [&](int64_t file) { return open.strata->files()[file].index; };
  const auto scan = [&](int64_t file, ShareRange range) {
    return open.strata->is_copied(file)
               ? copies_[index_of(file)]->scan(range)
               : scan_range(input_.set.files[index_of(file)], input_.column, range);
  };
  const int64_t number = open.lanes[lane].first;
  std::vector<Unparsed> records;
  int64_t count = 0;
  const auto keep = [&](int64_t file, const StoredRecord& record) {
    if (!open.sharing.takes(input_.processes.rank(), number, count++)) return;
    records.push_back({{{plan, file, record.share, count, record.place.offset}},
                       &input_.set.files[index_of(file)],
                       record,
                       std::string(record.bytes)});
  };
  open.lanes[lane].second.read(window - open.plan.first_window, open.plan.windows, scan, keep);
  return records;
}

std::string WindowReader::read_own_share(int64_t window) {
  std::vector<std::pair<int64_t, int64_t>> lanes;
  for (int64_t plan = 0; plan < std::ssize(plans_); ++plan) {
    const int64_t own = window - plans_[plan].plan.first_window;
    if (own < 0 || own >= plans_[plan].plan.windows) continue;
    for (int64_t lane = 0; lane < std::ssize(plans_[plan].lanes); ++lane)
      lanes.emplace_back(plan, lane);
  }
  std::vector<std::vector<Unparsed>> shares(lanes.size());
  for_each_on_threads(std::ssize(lanes), kMostStreamThreads, [&](int64_t i) {
    shares[i] = read_lane(lanes[i].first, lanes[i].second, window);
  });
  std::vector<Unparsed*> records;
  for (std::vector<Unparsed>& share : shares) {
    for (Unparsed& record : share) records.push_back(&record);
  }
  const int threads = std::min(kMostStreamThreads, usable_cores());
  for_each_on_threads(std::ssize(records), threads, [&](int64_t i) {
    Unparsed& record = *records[i];
    const std::string bytes = std::move(record.bytes);
    record.stored.bytes = bytes;
    record.document.checksum = checksum(bytes);
    record.document.tokens = tokens_or_fault(
        [&] { return input_.encoding(load_stored(*record.file, record.stored, input_.column)); });
  });
  size_t bytes = 0;
  for (const Unparsed* record : records)
    bytes += sizeof(WindowDocument) + record->document.tokens.size() * sizeof(int32_t);
  std::string message;
  message.reserve(bytes);
  for (const Unparsed* record : records) {
    const auto& [origin, sum, tokens] = record->document;
    message.append(bytes_of(origin)).append(bytes_of(sum));
    append_values(message, tokens);
  }
  return message;
}

std::vector<WindowDocument> WindowReader::read(int64_t window) {
  std::vector<WindowDocument> documents;
  for (const std::string& message :
       input_.processes.gather_results(options_.channel, [&] { return read_own_share(window); })) {
    for (ByteReader reader(message); !reader.rest().empty();) {
      documents.push_back({reader.fixed<WindowDocument::Origin>(), reader.fixed<uint64_t>(),
                           take_values<Tokens>(reader)});
    }
  }
  std::ranges::sort(documents, {}, &WindowDocument::origin);
  return documents;
}

}  // namespace weft
