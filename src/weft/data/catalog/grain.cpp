// The files that a glob, or a mixture of them, matches.
#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/data/catalog/sources.h"
#include "weft/data/catalog/tokenizer_record.h"
#include "weft/data/formats/megatron.h"
#include "weft/io/json.h"

namespace weft {
namespace {

struct Pattern {
  std::string text;
  double weight = 1;
};

std::optional<double> parse_weight(std::string_view text) {
  const std::string number(trim(text));
  char* end = nullptr;
  const double weight = std::strtod(number.c_str(), &end);
  const bool is_valid = !number.empty() && *end == '\0' && std::isfinite(weight) && weight >= 0;
  return is_valid ? std::optional(weight) : std::nullopt;
}

std::vector<Pattern> read_mixture(const std::string& path) {
  const Json mixture = read_json(expand_home(path));
  std::vector<Pattern> patterns;
  for (const auto& item : mixture.items()) {
    const Json source = item.value().is_object() ? item.value() : Json::object();
    const Json given = source.value("weight", Json());
    const auto weight =
        parse_weight(given.is_string() ? given.get<std::string>() : dump_json(given));
    if (!weight || !source.value("path", Json()).is_string())
      fail(R"({}: '{}' must be like {{"path": "data/*.parquet", "weight": 0.3}})", path,
           excerpt(item.key()));
    patterns.push_back({source["path"], *weight});
  }
  return patterns;
}

std::vector<Pattern> parse_patterns(const std::string& text) {
  Strings entries = split(text, ';');
  std::erase_if(entries, [](const std::string& entry) { return trim(entry).empty(); });
  std::vector<Pattern> patterns;
  for (const std::string& entry : entries) {
    const size_t comma = entry.rfind(',');
    const auto weight =
        comma == std::string::npos ? std::nullopt : parse_weight(entry.substr(comma + 1));
    if (!is_remote(text) && is_file(text)) return {{text}};
    if (!weight && entries.size() > 1)
      fail("'{}' is not a pattern, a comma and a weight, as in a/*,0.7;b/*,0.3", excerpt(entry));
    patterns.push_back(
        {std::string(trim(weight ? entry.substr(0, comma) : entry)), weight.value_or(1)});
  }
  return patterns;
}

void require_finished(const std::string& folder) {
  if (is_file(join_path(folder, kUnfinishedMark)))
    fail("{} is unfinished; run `weft data tokenize` again, with --force", folder);
}

// A prefix or a folder, which is how Megatron's files are named. Empty if it is neither.
std::vector<FileEntry> megatron_entries(const std::string& place) {
  if (place.find_first_of("*?[{") != std::string::npos) return {};
  if (std::vector<FileEntry> own = glob_entries(place + ".bin"); !own.empty()) return own;
  require_finished(place);
  return glob_entries(join_path(place, "*.bin"));
}

std::vector<FileEntry> matching_entries(std::string pattern, std::optional<Format> format) {
  if (const size_t bar = pattern.find('|');
      format == Format::kMegatron && bar != std::string::npos) {
    // What is before the bar holds Megatron's order of samples, in whose place Weft has its own.
    std::string places = pattern.substr(bar + 1);
    std::vector<FileEntry> all;
    for (size_t colon = 0; colon != std::string::npos; places.erase(0, colon + 1)) {
      colon = places.find(':', is_remote(places) ? places.find('/') : 0);
      const std::vector<FileEntry> own =
          matching_entries(std::string(trim(places.substr(0, colon))), format);
      if (own.empty()) return {};
      all.insert(all.end(), own.begin(), own.end());
    }
    return all;
  }
  pattern = expand_home(pattern);
  std::vector<FileEntry> entries = glob_entries(pattern);
  if (format.value_or(Format::kMegatron) != Format::kMegatron) return entries;
  if (entries.empty()) return megatron_entries(pattern);
  if (std::ranges::any_of(entries,
                          [](const FileEntry& entry) { return entry.path.ends_with(".bin"); }))
    std::erase_if(entries, [](const FileEntry& entry) { return is_tokenizer_record(entry.path); });
  if (entries.back().path.ends_with(".bin") || entries.back().path.ends_with(".idx"))
    require_finished(parent_of(entries.back().path));
  std::vector<FileEntry> data;
  for (const FileEntry& entry : entries) {
    if (!entry.path.ends_with(".idx")) {
      data.push_back(entry);
    } else if (const std::string values = entry.path.substr(0, entry.path.size() - 3) + "bin";
               data.empty() || data.back().path != values) {
      data.push_back({values, File::open(values).size()});
    }
  }
  return data;
}

// mmap_npy_split gives shares of the documents: training has the first, and evaluation the second.
void keep_share(const Setting<std::string>& shares, Split which, FileSet& set) {
  std::vector<double> bounds = {0};
  for (const std::string& share : split(shares.value, ','))
    bounds.push_back(bounds.back() + parse_weight(share).value_or(NAN));
  const size_t own = which == Split::kTrain ? 0 : 1;
  if (bounds.size() < own + 2 || !(bounds[own + 1] > bounds[own]) || std::isnan(bounds.back()))
    fail("{}: give the shares of training and evaluation, such as 99,1", shares.cited);
  int64_t total = 0;
  for (DataFile& file : set.files) total += file.end = count_megatron_documents(file);
  const auto bound = [&](size_t index) {
    return std::llrint(bounds[index] / bounds.back() * static_cast<double>(total));
  };
  int64_t before = 0;
  for (DataFile& file : set.files) {
    const int64_t count = file.end;
    file.first = std::clamp<int64_t>(bound(own) - before, 0, count);
    file.end = std::clamp<int64_t>(bound(own + 1) - before, 0, count);
    before += count;
  }
}

}  // namespace

bool has_evaluation_share(const std::string& shares) {
  const Strings each = split(shares, ',');
  return each.size() > 1 && parse_weight(each[1]).value_or(0) > 0;
}

std::vector<FileSet> find_grain(const GrainFiles& grain, const DataQuery& query) {
  const bool has_shares = !grain.shares.value.empty();
  if (has_shares && (!grain.allows_shares || query.spec.is_sliced())) {
    fail("{}: it needs grain_file_type=mmap_npy, and no slice; remove it, and {}",
         grain.shares.cited, kHoldOutAdvice);
  }
  std::vector<FileSet> sets;
  for (const Pattern& pattern : grain.mixture_file.empty() ? parse_patterns(grain.patterns)
                                                           : read_mixture(grain.mixture_file)) {
    if (pattern.weight == 0) continue;
    const std::vector<FileEntry> entries = matching_entries(pattern.text, grain.format);
    if (entries.empty()) {
      fail("{}: no file matches {}{}", query.location.cited_source, pattern.text,
           is_directory(pattern.text) ? "; for a folder's files, add /*.parquet or the like" : "");
    }
    FileSet& set = sets.emplace_back(file_set(entries, grain.format));
    set.weight = pattern.weight;
    for (DataFile& file : set.files) file.joins_sentences = grain.joins_sentences;
    if (has_shares) {
      keep_share(grain.shares, query.split, set);
    } else {
      set.files = query.select_from_named(std::move(set.files));
    }
  }
  if (sets.empty()) fail("{}: no source has a weight above 0", query.location.cited_source);
  return sets;
}

}  // namespace weft
