#include "weft/metrics/event_writer.h"

#include <chrono>
#include <protozero/pbf_writer.hpp>

#include "weft/base/byte_reader.h"
#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/metrics/event_format.h"

namespace weft {
namespace {

using protozero::pbf_writer;

// A restart reads only the last files, and an upload sends a whole one.
constexpr int64_t kLocalFileBytes = 64 << 20;
constexpr int64_t kRemoteFileBytes = 4 << 20;
constexpr double kUploadSeconds = 30;

template <typename Fill>
std::string event_at(int64_t step, const Fill& fill) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  std::string bytes;
  pbf_writer event(bytes);
  event.add_double(events::kWallTime, std::chrono::duration<double>(now).count());
  event.add_int64(events::kStep, step);
  fill(event);
  return bytes;
}

void add_text(pbf_writer& summary, const std::string& tag, const std::string& text) {
  constexpr int kStringType = 7;
  enum Field { kDimensions = 2, kSize = 1, kPluginData = 1, kPluginName = 1 };
  pbf_writer value(summary, events::kValues);
  value.add_string(events::kTag, tag + std::string(events::kTextSuffix));
  {
    pbf_writer tensor(value, events::kTensor);
    tensor.add_enum(events::kType, kStringType);
    tensor.add_bytes(events::kStrings, text);
    pbf_writer shape(tensor, events::kShape);
    pbf_writer(shape, kDimensions).add_int64(kSize, 1);
  }
  pbf_writer metadata(value, events::kMetadata);
  pbf_writer(metadata, kPluginData).add_string(kPluginName, "text");
}

// Files are read in the order of their names, whatever the clocks of their writers said.
int64_t newest_stamp(const std::string& folder) {
  constexpr size_t kDigits = 10;
  int64_t newest = 0;
  for (const std::string& name : list_directory(folder)) {
    if (!name.starts_with(events::kFilePrefix)) continue;
    newest = std::max(newest,
                      parse_integer(name.substr(events::kFilePrefix.size(), kDigits)).value_or(0));
  }
  return newest;
}

void warn_of(const Error& error) {
  log_warning("TensorBoard gets no more events: {}", error.what());
}

}  // namespace

EventWriter::EventWriter(std::string folder, int64_t first_step) : folder_(std::move(folder)) {
  try {
    make_directories(folder_);
    stamp_ = newest_stamp(folder_);
    begin_file();
  } catch (const Error& error) {
    warn_of(error);
    path_.clear();
  }
  add(event_at(first_step, [](pbf_writer& event) {
    pbf_writer(event, events::kSessionLog).add_enum(events::kStatus, events::kStarted);
  }));
}

void EventWriter::begin_file() {
  stamp_ = std::max<int64_t>(stamp_ + 1, std::time(nullptr));
  path_ = join_path(folder_, fmt::format("{}{:010}.weft", events::kFilePrefix, stamp_));
  size_ = 0;
  contents_.clear();
  if (!is_remote(path_)) file_ = File::append_to(path_);
  add(event_at(0,
               [](pbf_writer& event) { event.add_string(events::kFileVersion, "brain.Event:2"); }));
}

void EventWriter::add(const std::string& event) {
  if (path_.empty()) return;
  const uint64_t length = event.size();
  std::string record(bytes_of(length));
  record.append(bytes_of(masked_crc32c(bytes_of(length))))
      .append(event)
      .append(bytes_of(masked_crc32c(event)));
  size_ += std::ssize(record);
  try {
    if (file_) {
      file_->write(record);
      if (size_ >= kLocalFileBytes) begin_file();
      return;
    }
    contents_ += record;
    if (since_upload_.seconds() < kUploadSeconds) return;
    if (upload_.valid() && upload_.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
      return;
    start_upload();
    if (size_ >= kRemoteFileBytes) begin_file();
  } catch (const Error& error) {
    warn_of(error);
    path_.clear();
  }
}

void EventWriter::add_scalars(int64_t step, const Json& values) {
  add(event_at(step, [&](pbf_writer& event) {
    pbf_writer summary(event, events::kSummary);
    for (const auto& [tag, number] : values.items()) {
      pbf_writer value(summary, events::kValues);
      value.add_string(events::kTag, tag);
      value.add_float(events::kSimpleValue, number.get<float>());
    }
  }));
}

void EventWriter::add_texts(int64_t step, const std::map<std::string, std::string>& texts) {
  add(event_at(step, [&](pbf_writer& event) {
    pbf_writer summary(event, events::kSummary);
    for (const auto& [tag, text] : texts) add_text(summary, tag, text);
  }));
}

void EventWriter::start_upload() {
  finish_upload();
  since_upload_ = Stopwatch();
  upload_ = uploader_.submit([path = path_, contents = contents_] { write_file(path, contents); });
}

void EventWriter::finish_upload() {
  try {
    if (upload_.valid()) upload_.get();
  } catch (const Error& error) {
    log_warning("TensorBoard may lack some events: {}", error.what());
  }
}

void EventWriter::flush() {
  if (file_ || path_.empty()) return;
  start_upload();
  finish_upload();
}

}  // namespace weft
