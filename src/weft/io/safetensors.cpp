#include "weft/io/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>

#include "weft/base/arithmetic.h"
#include "weft/base/error.h"
#include "weft/io/json.h"

namespace weft {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr int64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr int64_t kLengthBytes = sizeof(uint64_t);
// In the order of DType.
constexpr std::array<std::string_view, 6> kTypeNames = {"F32", "I32",     "BF16",
                                                        "F16", "F8_E4M3", "U8"};

StoredTensor parse_tensor(const std::string& name, const Json& entry) {
  const auto type_name = entry.at("dtype").get<std::string>();
  const auto* type = std::find(kTypeNames.begin(), kTypeNames.end(), type_name);
  const bool is_known = type != kTypeNames.end();
  if (type_name.empty()) fail("{} has no type", excerpt(name));
  return {name, is_known ? static_cast<DType>(type - kTypeNames.begin()) : DType::kUint8,
          json_counts(entry.at("shape"), "the shape of " + excerpt(name)),
          is_known ? "" : excerpt(type_name)};
}

}  // namespace

int64_t StoredTensor::elements() const {
  int64_t count = 1;
  for (const int64_t size : shape) count = checked_product(count, size);
  return count;
}

std::string format_shape(const std::vector<int64_t>& shape) { return dump_json(shape); }

SafetensorsReader::SafetensorsReader(const std::string& path) : file_(File::open(path)) {
  try {
    const int64_t size = file_.size();
    if (size < kLengthBytes) fail("it has only {} bytes", size);
    int64_t header_bytes = 0;
    file_.read_at(0, std::as_writable_bytes(std::span(&header_bytes, 1)));
    if (header_bytes < 0 || header_bytes > std::min(kMaxHeaderBytes, size - kLengthBytes)) {
      fail("its header's length does not fit the file");
    }
    const Json header = parse_json(file_.read_at(kLengthBytes, header_bytes));
    if (!header.is_object()) fail("its header is not a JSON object");
    const int64_t data_start = kLengthBytes + header_bytes;
    for (const auto& item : header.items()) {
      if (item.key() == "__metadata__") continue;
      const StoredTensor tensor = parse_tensor(item.key(), item.value());
      const std::vector<int64_t> range = json_counts(item.value().at("data_offsets"),
                                                     "the data_offsets of " + excerpt(tensor.name));
      if (range.size() != 2 ||
          (range[1] - range[0] != tensor.bytes() && tensor.other_type.empty())) {
        fail("the bytes of {} do not match its shape", excerpt(tensor.name));
      }
      if (range[1] > size - data_start) fail("it ends before {} does", excerpt(tensor.name));
      entries_.emplace(tensor.name, Entry{tensor, data_start + range[0]});
    }
  } catch (const Json::exception&) {
    fail("{} is not a usable safetensors file: a tensor lacks its dtype, shape or offsets", path);
  } catch (const Error& error) {
    fail("{} is not a usable safetensors file: {}", path, error.what());
  }
}

Strings SafetensorsReader::names() const {
  Strings result;
  for (const auto& entry : entries_) result.push_back(entry.first);
  return result;
}

const StoredTensor* SafetensorsReader::find(const std::string& name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second.tensor;
}

void SafetensorsReader::read_at(const std::string& name, int64_t offset,
                                std::span<std::byte> bytes) const {
  const Entry& entry = entries_.at(name);
  if (!entry.tensor.other_type.empty())
    fail("{}: {} has the type {}; Weft reads F32, BF16, F16, F8_E4M3, I32 and U8", path(),
         excerpt(name), entry.tensor.other_type);
  file_.read_at(entry.offset + offset, bytes);
}

File start_safetensors(const std::string& path, const std::vector<StoredTensor>& tensors,
                       const std::map<std::string, std::string>& metadata) {
  Json header = Json::object();
  if (!metadata.empty()) header["__metadata__"] = metadata;
  int64_t offset = 0;
  for (const StoredTensor& tensor : tensors) {
    header[tensor.name] = {{"dtype", kTypeNames.at(static_cast<size_t>(tensor.dtype))},
                           {"shape", tensor.shape},
                           {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  std::string text = dump_json(header);
  const int64_t header_bytes = round_up(std::ssize(text), kLengthBytes);
  text.resize(header_bytes, ' ');

  File file = File::create(path);
  file.write(std::as_bytes(std::span(&header_bytes, 1)));
  file.write(text);
  return file;
}

}  // namespace weft
