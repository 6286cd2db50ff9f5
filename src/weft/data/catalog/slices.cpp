#include "weft/data/catalog/slices.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <mutex>
#include <numeric>

#include "weft/base/error.h"
#include "weft/base/threads.h"

namespace weft {
namespace {

constexpr int64_t kNoEnd = int64_t{1} << 53;

// Training and evaluation slice the same files, which are counted once.
int64_t length_of(const DataFile& file) {
  static std::mutex mutex;
  static std::map<std::string, int64_t> known;
  std::error_code is_not_local;
  const std::string identity = fmt::format(
      "{} {} {} {} {} {} {}", file.size, static_cast<int>(file.format), file.joins_sentences,
      file.separator, file.rows_field,
      std::filesystem::last_write_time(file.path, is_not_local).time_since_epoch().count(),
      file.path);
  if (const std::scoped_lock lock(mutex); known.contains(identity)) return known.at(identity);
  const int64_t length = count_records(file);
  const std::scoped_lock lock(mutex);
  return known[identity] = length;
}

std::optional<double> parse_bound(std::string text, bool is_percent) {
  std::erase_if(text, [](char c) { return c == ' ' || c == '_'; });
  if (text.empty()) return std::nullopt;
  if (text.ends_with('%')) text.pop_back();
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  const bool is_valid = is_percent ? !text.empty() && *end == '\0' && std::abs(number) <= 100
                                   : parse_integer(text).has_value();
  if (!is_valid) {
    fail("'{}{}' is not {}", excerpt(text), is_percent ? "%" : "",
         is_percent ? "a percentage from -100 to 100" : "a whole number of records");
  }
  return std::clamp<double>(number, -kNoEnd, kNoEnd);
}

}  // namespace

SplitSpec::SplitSpec(std::string_view text) : text_(text) {
  for (const std::string& term : split(text, '+')) terms_.push_back(parse_term(trim(term)));
}

// As in both libraries, a percent sign on either bound applies to both.
SplitSpec::Term SplitSpec::parse_term(std::string_view text) {
  const size_t open = text.find('[');
  const std::string name(text.substr(0, open));
  if (open == std::string_view::npos && !name.empty()) return {name};
  const Strings bounds = name.empty() || !text.ends_with(']')
                             ? Strings()
                             : split(text.substr(open + 1, text.size() - open - 2), ':');
  if (bounds.size() != 2)
    fail("'{}' is not a split such as train, train[:10%] or train[100:200]", excerpt(text));
  const bool is_percent = text.find('%', open) != std::string_view::npos;
  return {name, parse_bound(bounds[0], is_percent), parse_bound(bounds[1], is_percent), is_percent};
}

Strings SplitSpec::names() const {
  Strings names;
  for (const Term& term : terms_) names.push_back(term.name);
  return names;
}

bool SplitSpec::is_sliced() const {
  return std::ranges::any_of(terms_, [](const Term& term) { return term.from || term.to; });
}

SplitSpec SplitSpec::unsliced() const { return SplitSpec(join(names(), "+")); }

std::vector<DataFile> SplitSpec::slice(const Term& term, SplitFiles whole) {
  constexpr int kMostThreads = 16;
  auto& [files, lengths] = whole;
  const bool needs_total = term.is_percent || term.from.value_or(0) < 0 || term.to.value_or(0) < 0;
  if (lengths.size() != files.size()) {
    lengths.assign(needs_total ? files.size() : 0, 0);
    for_each_on_threads(std::ssize(lengths), kMostThreads,
                        [&](int64_t i) { lengths[i] = length_of(files[i]); });
  }
  const int64_t total = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
  // A half goes to the even number, as with Python's round().
  const auto record_at = [&](double bound) {
    const int64_t records =
        std::llrint(term.is_percent ? bound * static_cast<double>(total) / 100 : bound);
    return bound < 0 ? std::max<int64_t>(0, total + records) : records;
  };
  int64_t first = record_at(term.from.value_or(0));
  int64_t end = term.to ? record_at(*term.to) : kNoEnd;
  std::vector<DataFile> kept;
  for (size_t i = 0; i < files.size() && end >= 0; ++i) {
    const bool is_uncut = first <= 0 && !term.to;
    const int64_t length = i < lengths.size() ? lengths[i] : is_uncut ? 0 : length_of(files[i]);
    if (first > 0 || end < length) {
      files[i].first = std::clamp<int64_t>(first, 0, length);
      files[i].end = std::clamp<int64_t>(end, 0, length);
    }
    if (files[i].first < files[i].end) kept.push_back(std::move(files[i]));
    first -= length;
    end -= length;
  }
  return kept;
}

std::vector<DataFile> SplitSpec::select(
    FunctionRef<SplitFiles(const std::string& name)> find) const {
  std::vector<DataFile> files;
  for (const Term& term : terms_)
    std::ranges::move(slice(term, find(term.name)), std::back_inserter(files));
  if (files.empty()) fail("the split {} selects no record; widen it", excerpt(text_));
  return files;
}

SplitSpec parse_spec(const Setting<std::string>& text) {
  return with_context([&] { return SplitSpec(text.value); }, "{}", text.cited);
}

}  // namespace weft
