#include "weft/metrics/history.h"

#include <algorithm>
#include <cmath>
#include <protozero/pbf_reader.hpp>
#include <set>

#include "weft/base/byte_reader.h"
#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/io/byte_stream.h"
#include "weft/io/json.h"
#include "weft/io/lines.h"
#include "weft/io/paths.h"
#include "weft/io/proto_message.h"
#include "weft/metrics/event_format.h"

namespace weft {
namespace {

constexpr int64_t kMaxEventBytes = 256 << 20;
constexpr int64_t kMaxStep = int64_t{1} << 53;

bool is_event_file(const std::string& path) {
  return base_name(path).starts_with(events::kFilePrefix) && !path.ends_with(".profile-empty");
}

bool starts_with_any(std::string_view tag, const Strings& prefixes) {
  return std::ranges::any_of(prefixes,
                             [&](const std::string& one) { return tag.starts_with(one); });
}

void read_value(int64_t step, protozero::pbf_reader value, const Strings& prefixes,
                History& history) {
  using Wire = protozero::pbf_wire_type;
  const auto next_text = [&] {
    const protozero::data_view view = value.get_view();
    return std::string_view(view.data(), view.size());
  };
  std::string_view tag;
  while (value.next()) {
    if (value.tag_and_type() == protozero::tag_and_type(events::kTag, Wire::length_delimited)) {
      tag = next_text();
    } else if (value.tag() == events::kSimpleValue && value.has_wire_type(Wire::fixed32)) {
      if (!starts_with_any(tag, prefixes)) return;
      const auto found = history.scalars.find(tag);
      Series& series =
          found == history.scalars.end() ? history.scalars[std::string(tag)] : found->second;
      return series.add(step, value.get_float());
    } else if (value.tag() == events::kTensor && value.has_wire_type(Wire::length_delimited) &&
               tag.ends_with(events::kTextSuffix)) {
      tag.remove_suffix(events::kTextSuffix.size());
      history.texts[std::string(tag)] = ProtoMessage(next_text()).text(events::kStrings);
    } else {
      value.skip();
    }
  }
}

bool try_event(std::string_view bytes, const Strings& prefixes, History& history) {
  try {
    const ProtoMessage event(bytes);
    const int64_t step = event.integer(events::kStep);
    if (step < 0 || step > kMaxStep) return false;
    if (event.message(events::kSessionLog).integer(events::kStatus) == events::kStarted) {
      for (auto& [tag, series] : history.scalars) series.drop_from(step);
    }
    const std::string_view summary = event.text(events::kSummary);
    protozero::pbf_reader values(summary.data(), summary.size());
    while (values.next(events::kValues, protozero::pbf_wire_type::length_delimited))
      read_value(step, values.get_message(), prefixes, history);
    return true;
  } catch (const protozero::exception&) {
    return false;
  } catch (const Error&) {
    return false;
  }
}

// A record that is cut short is still being written, or its writer was killed.
void read_event_file(const std::string& path, const Strings& prefixes, History& history) {
  ByteStream stream(File::open(path), Compression::kNone, 0);
  const auto is_sound = [](std::string_view bytes, int64_t count) {
    return ByteReader(bytes.substr(count)).fixed<uint32_t>() ==
           masked_crc32c(bytes.substr(0, count));
  };
  while (true) {
    const std::string_view header = stream.peek(events::kHeaderBytes);
    if (std::ssize(header) < events::kHeaderBytes) return;
    const auto length = ByteReader(header).fixed<int64_t>();
    if (!is_sound(header, sizeof length) || length < 0 || length > kMaxEventBytes) break;
    const int64_t total = events::kHeaderBytes + length + events::kChecksumBytes;
    const std::string_view record = stream.peek(total);
    if (std::ssize(record) < total) return;
    if (!is_sound(record.substr(events::kHeaderBytes), length) ||
        !try_event(record.substr(events::kHeaderBytes, length), prefixes, history))
      break;
    stream.consume(total);
  }
  log_warning("{} is corrupt at byte {}, so the rest of it is left out", path, stream.offset());
}

// The last line may be half written.
History read_metrics_file(const std::string& path, const Strings& prefixes) {
  History history;
  std::optional<int64_t> bad_line;
  const auto refuse = [&] {
    fail("{}:{}: this is not a line of a metrics_file, which is a JSON object with a step", path,
         *bad_line);
  };
  for_each_line(path, [&](const Line& line) {
    if (trim(line.text).empty()) return true;
    if (bad_line) refuse();
    const Json values = parse_metrics_line(line.text);
    const double step =
        values.contains("step") && values["step"].is_number() ? values["step"].get<double>() : -1;
    if (step < 0 || step > kMaxStep) {
      bad_line = line.number;
      return true;
    }
    for (const auto& [tag, value] : values.items()) {
      if (!starts_with_any(tag, prefixes)) continue;
      if (!value.is_number() && !value.is_null())
        fail("{}:{}: {} is not a number", path, line.number, excerpt(tag));
      history.scalars[tag].add(std::llround(step), value.is_null() ? NAN : value.get<float>());
    }
    return true;
  });
  if (bad_line && history.scalars.empty()) refuse();
  if (bad_line) log_warning("{}:{}: this last line is not whole, and is left out", path, *bad_line);
  return history;
}

}  // namespace

// Python writes words where JSON has no number.
Json parse_metrics_line(std::string_view line) {
  std::string text(line);
  for (const std::string_view word : {": NaN", ": Infinity", ": -Infinity"}) {
    // Padded, so that the rest of the line does not move for each.
    const std::string padded = fmt::format("{:<{}}", ":null", word.size());
    for (size_t at = 0; (at = text.find(word, at)) != std::string::npos;)
      text.replace(at, word.size(), padded);
  }
  return Json::parse(text, nullptr, false);
}

void Series::add(int64_t step, float value) {
  if (!steps.empty() && steps.back() >= step) drop_from(step);
  steps.push_back(step);
  values.push_back(value);
}

void Series::drop_from(int64_t step) {
  steps.erase(std::ranges::lower_bound(steps, step), steps.end());
  values.resize(steps.size());
}

const Series& History::series(const std::string& tag) const {
  static const Series kNone;
  const auto found = scalars.find(tag);
  return found == scalars.end() ? kNone : found->second;
}

std::string History::text(const std::string& tag) const {
  return texts.contains(tag) ? texts.at(tag) : "";
}

Strings event_files(const std::string& folder) {
  Strings files;
  for (const std::string& name : list_directory(folder)) {
    if (is_event_file(name)) files.push_back(join_path(folder, name));
  }
  return files;
}

History read_events(std::span<const std::string> files, const Strings& prefixes) {
  History history;
  for (const std::string& file : files) read_event_file(file, prefixes, history);
  return history;
}

History read_history(const std::string& path, const Strings& prefixes) {
  if (!is_directory(path))
    return is_event_file(path) ? read_events({&path, 1}, prefixes)
                               : read_metrics_file(path, prefixes);
  const std::string usual = join_path(path, "tensorboard");
  const std::string root = is_directory(usual) ? usual : path;
  std::set<std::string> folders;
  for (const FileEntry& file : files_under(root)) {
    if (is_event_file(file.path)) folders.insert(parent_of(join_path(root, file.path)));
  }
  if (folders.empty())
    fail("{} has no TensorBoard events; give a run's folder, or its metrics_file", path);
  if (folders.size() > 1) {
    fail("{} holds the events of {} runs, such as {}; give each one's folder", path, folders.size(),
         *folders.begin());
  }
  return read_events(event_files(*folders.begin()), prefixes);
}

}  // namespace weft
