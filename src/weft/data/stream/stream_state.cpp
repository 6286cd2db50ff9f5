#include "weft/data/stream/stream_state.h"

#include <algorithm>

#include "weft/base/arithmetic.h"
#include "weft/base/error.h"
#include "weft/base/threads.h"
#include "weft/data/formats/megatron.h"

namespace weft {
namespace {

constexpr int64_t kAnyNumber = std::numeric_limits<int64_t>::max();

// One description of the fields serves for reading them and for writing them.
class StateCoder {
 public:
  explicit StateCoder(std::span<const int64_t>& input) : input_(&input) {}
  explicit StateCoder(std::vector<int64_t>& output) : output_(&output) {}

  void code(StreamState& state) {
    for (int64_t* count :
         {&state.epoch, &state.window, &state.next, &state.window_checksum, &state.bad_records})
      number(*count);
    code(state.key);
    number(state.threshold, 0, kAnyNumber);
    code(state.plans);
    code(state.marks);
    code(state.legacy);
  }

 private:
  static constexpr int64_t kMostLanes = 1024;

  template <typename T>
  void number(T& value, int64_t least = 0, int64_t most = kMaxSize) {
    if (output_ != nullptr) return output_->push_back(value);
    if (input_->empty() || input_->front() < least || input_->front() > most) refuse_position();
    value = static_cast<T>(input_->front());
    *input_ = input_->subspan(1);
  }

  void code(int64_t& value) { number(value, -1); }

  void code(RandomKey& key) {
    for (uint32_t& word : key) number(word, 0, std::numeric_limits<uint32_t>::max());
  }

  void code(FileExtent& extent) {
    number(extent.size);
    number(extent.is_sequential, 0, 1);
  }

  void code(EpochPlan::Run& run) {
    number(run.first, PlannedFile::kGone);
    number(run.count, 1);
    code(run.extent);
  }

  void code(EpochPlan& plan) {
    code(plan.key);
    number(plan.lanes, 0, kMostLanes);
    for (int64_t* count : {&plan.first_window, &plan.windows, &plan.grain}) number(*count);
    code(plan.runs);
  }

  void code(ReadMark& mark) {
    number(mark.order, ReadMark::kUnshuffled, ReadMark::kPermuted);
    code(mark.key);
    number(mark.threshold, 0, kAnyNumber);
    code(mark.spared);
    number(mark.plans);
    number(mark.last_window, 0, kAnyNumber);
  }

  void code(LegacyPlace& place) {
    code(place.key);
    number(place.lanes, 1, kMostLanes);
    code(place.numbers);
  }

  template <typename T>
  void code(std::optional<T>& value) {
    bool is_there = value.has_value();
    number(is_there, 0, 1);
    if (is_there) code(value ? *value : value.emplace());
  }

  template <typename T>
  void code(std::vector<T>& values) {
    int64_t count = std::ssize(values);
    number(count, 0, input_ != nullptr ? std::ssize(*input_) : count);
    values.resize(count);
    for (T& value : values) code(value);
  }

  std::span<const int64_t>* input_ = nullptr;
  std::vector<int64_t>* output_ = nullptr;
};

FileExtent extent_of(const DataFile& file) {
  if (file.first >= file.end) return {};
  if (file.format != Format::kMegatron) {
    return {std::max<int64_t>(1, file.size), !file.is_whole() || file.format == Format::kArrow ||
                                                 file.is_csv() || is_compressed_by_name(file.path)};
  }
  const int64_t documents = file.is_whole() ? 1 : count_megatron_documents(file);
  return {std::max<int64_t>(
      1, rescale(file.size, std::min(file.end, documents) - file.first, documents))};
}

}  // namespace

std::vector<FileExtent> extents_of(const FileSet& set) {
  constexpr int kThreads = 16;
  std::vector<FileExtent> extents(set.files.size());
  for_each_on_threads(std::ssize(extents), kThreads,
                      [&](int64_t i) { extents[i] = extent_of(set.files[i]); });
  return extents;
}

std::vector<PlannedFile> EpochPlan::files(const std::vector<FileExtent>& extents) const {
  std::vector<PlannedFile> all;
  for (const auto& [first, count, extent] : runs) {
    if (first + count > std::ssize(extents) || (extent ? count > 1 : first < 0)) refuse_position();
    for (int64_t i = first; i < first + count; ++i)
      all.push_back({i, extent ? *extent : extents[i]});
  }
  return all;
}

void EpochPlan::set_files(const std::vector<PlannedFile>& files,
                          const std::vector<FileExtent>& extents) {
  runs.clear();
  for (const auto& [index, extent] : files) {
    if (index == PlannedFile::kGone || extents[index] != extent) {
      runs.push_back({index, 1, extent});
    } else if (!runs.empty() && !runs.back().extent &&
               runs.back().first + runs.back().count == index) {
      ++runs.back().count;
    } else {
      runs.push_back({index, 1});
    }
  }
}

StreamState StreamState::from(std::span<const int64_t>& numbers) {
  StreamState state;
  StateCoder(numbers).code(state);
  return state;
}

void StreamState::append_to(std::vector<int64_t>& numbers) const {
  StreamState copy = *this;
  StateCoder(numbers).code(copy);
}

std::string name_of(const FileSet& set) {
  std::string_view shared = set.files[0].path;
  for (const DataFile& file : set.files)
    shared = shared.substr(0, std::ranges::mismatch(shared, file.path).in1 - shared.begin());
  return fmt::format("{}{}", shared, set.files.size() > 1 ? "*" : "");
}

void refuse_position() { fail("the saved position is not one in this data"); }

}  // namespace weft
