#include "weft/checkpoint/formats/zarr.h"

#include <algorithm>
#include <cmath>

#include "weft/base/arithmetic.h"
#include "weft/base/byte_reader.h"
#include "weft/base/checksum.h"
#include "weft/io/json.h"

namespace weft {
namespace {

Compression compression_named(const std::string& name) {
  if (name == "zstd") return Compression::kZstd;
  if (name != "gzip" && name != "zlib") fail("its codec {} is not supported", excerpt(name));
  return Compression::kGzip;
}

// Gives the decoded bytes in parts, and throws unless there are `size` of them.
void decode(const StoredValue& value, Compression compression, int64_t size,
            FunctionRef<void(std::string_view)> take) {
  constexpr int64_t kPartBytes = 16 << 20;
  const auto decompressor =
      compression == Compression::kNone ? nullptr : Decompressor::make(compression);
  std::string output(std::min(kPartBytes, size + 1), '\0');
  const auto give = [&](std::string_view bytes) {
    size -= std::ssize(bytes);
    if (size < 0) fail("a chunk is larger than its shape");
    take(bytes);
  };
  for (int64_t at = 0; at < value.size; at += kPartBytes) {
    const std::string part = value.part(at, std::min(kPartBytes, value.size - at)).read();
    if (!decompressor) give(part);
    std::string_view rest = part;
    for (size_t made = 1; decompressor && (made > 0 || !rest.empty());) {
      made = decompressor->run(rest, output);
      give(std::string_view(output).substr(0, made));
    }
  }
  if (size > 0 || (decompressor && !decompressor->is_complete()))
    fail("a chunk has been cut short");
}

void for_each_chunk(const Box& wanted, Box chunk, size_t axis,
                    FunctionRef<void(const Box&)> visit) {
  if (axis == chunk.shape.size()) return visit(chunk);
  const int64_t step = chunk.shape[axis];
  for (int64_t at = wanted.origin[axis] / step * step;
       at < wanted.origin[axis] + wanted.shape[axis]; at += step) {
    chunk.origin[axis] = at;
    for_each_chunk(wanted, chunk, axis + 1, visit);
  }
}

}  // namespace

ZarrArray::ZarrArray(const StoredValues& values, std::string name, bool has_every_chunk)
    : values_(values), name_(std::move(name)), has_every_chunk_(has_every_chunk) {
  constexpr size_t kMaxRank = 16;
  const bool is_version_3 = values.contains(name_ + "/zarr.json");
  const auto metadata = values.find(name_ + (is_version_3 ? "/zarr.json" : "/.zarray"));
  if (metadata == values.end()) fail("it has no zarr.json or .zarray");
  const Json facts = parse_json(metadata->second.read());
  try {
    shape_ = json_counts(facts.at("shape"), "its shape");
    if (const Json fill = facts.value("fill_value", Json()); fill.is_number()) fill_ = fill;
    is_version_3 ? read_version_3(facts) : read_version_2(facts);
  } catch (const Json::exception& error) {
    fail("a field of its metadata is missing or of the wrong type: {}", error.what());
  }
  bool is_valid = shape_.size() <= kMaxRank && shard_shape_.size() == shape_.size() &&
                  chunk_shape_.size() == shape_.size();
  int64_t elements = 1;
  for (size_t axis = 0; is_valid && axis < shape_.size(); ++axis) {
    is_valid = chunk_shape_[axis] > 0 && shard_shape_[axis] > 0 &&
               shard_shape_[axis] % chunk_shape_[axis] == 0;
    if (is_valid) elements = checked_product(elements, std::max(shape_[axis], shard_shape_[axis]));
  }
  if (!is_valid) fail("its chunks do not fit its shape");
}

void ZarrArray::read_version_2(const Json& facts) {
  const std::map<std::string, std::string> types = {{"<f4", "float32"},
                                                    {"<f2", "float16"},
                                                    {"<i4", "int32"},
                                                    {"<u4", "uint32"},
                                                    {"<i8", "int64"}};
  facts.at("dtype").get_to(type_);
  if (types.contains(type_)) type_ = types.at(type_);
  chunk_shape_ = shard_shape_ = json_counts(facts.at("chunks"), "its chunks");
  if (facts.value("order", "C") != "C" || !facts.value("filters", Json()).empty())
    fail("filters and Fortran's order are not supported");
  if (const Json codec = facts.value("compressor", Json()); !codec.is_null())
    compression_ = compression_named(codec.at("id"));
  separator_ = facts.value("dimension_separator", ".");
}

void ZarrArray::read_version_3(const Json& facts) {
  facts.at("data_type").get_to(type_);
  chunk_shape_ = shard_shape_ =
      json_counts(facts.at("chunk_grid").at("configuration").at("chunk_shape"), "its chunk_shape");
  const Json encoding = facts.value("chunk_key_encoding", Json::object());
  key_start_ = encoding.value("name", "default") == "default" ? "c" : "";
  separator_ = encoding.value("configuration", Json::object())
                   .value("separator", key_start_.empty() ? "." : "/");
  Json codecs = facts.at("codecs");
  has_shard_index_ = codecs.size() == 1 && codecs.at(0).at("name") == "sharding_indexed";
  if (has_shard_index_) {
    const Json sharding = codecs[0].at("configuration");
    if (sharding.value("index_location", "end") != "end" || sharding.at("index_codecs").size() != 2)
      fail("only an index at a shard's end, with a checksum, is supported");
    chunk_shape_ = json_counts(sharding.at("chunk_shape"), "its chunk_shape");
    codecs = sharding.at("codecs");
  }
  for (const Json& codec : codecs) {
    if (codec.value("configuration", Json::object()).value("endian", "little") != "little")
      fail("big-endian arrays are not supported");
    if (codec.at("name") != "bytes") compression_ = compression_named(codec["name"]);
  }
}

std::optional<StoredValue> ZarrArray::find_chunk(const Box& chunk) const {
  Strings key;
  if (!key_start_.empty()) key.push_back(key_start_);
  int64_t place = 0;
  int64_t count = 1;
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    key.push_back(std::to_string(chunk.origin[axis] / shard_shape_[axis]));
    const int64_t along = shard_shape_[axis] / chunk_shape_[axis];
    place = place * along + chunk.origin[axis] / chunk_shape_[axis] % along;
    count *= along;
  }
  const auto found = values_.find(name_ + '/' + (key.empty() ? "0" : join(key, separator_)));
  if (found == values_.end()) return std::nullopt;
  const StoredValue& shard = found->second;
  if (!has_shard_index_) return shard;

  constexpr int64_t kEntryBytes = 16;
  const int64_t index_bytes = count * kEntryBytes + 4;
  const std::string index = shard.part(shard.size - index_bytes, index_bytes).read();
  ByteReader reader(index);
  const std::string_view entries = reader.take(count * kEntryBytes);
  if (reader.fixed<uint32_t>() != crc32c(entries)) fail("a shard's index is damaged");
  ByteReader entry(entries.substr(place * kEntryBytes));
  const auto offset = entry.fixed<int64_t>();
  return offset == -1 ? std::nullopt : std::optional(shard.part(offset, entry.fixed<int64_t>()));
}

const ZarrArray::Decoded* ZarrArray::decoded(const Box& chunk, int64_t element_bytes,
                                             int64_t memory_bytes) {
  if (const auto known = decoded_.find(chunk.origin); known != decoded_.end())
    return &known->second;
  const std::optional<StoredValue> value = find_chunk(chunk);
  if (!value && has_every_chunk_)
    fail("a chunk is missing, so the checkpoint was not copied whole");
  if (!value) return nullptr;
  const int64_t size = chunk.elements() * element_bytes;
  Decoded result;
  if (held_bytes_ + size <= memory_bytes) {
    held_bytes_ += size;
    result.bytes.reserve(size);
    decode(*value, compression_, size, [&](std::string_view part) { result.bytes += part; });
  } else {
    if (!scratch_) scratch_ = File::scratch();
    result.scratch_offset = scratch_->size();
    decode(*value, compression_, size, [&](std::string_view part) { scratch_->write(part); });
  }
  return &(decoded_[chunk.origin] = std::move(result));
}

void ZarrArray::read(const Box& box, std::span<float> values, int64_t memory_bytes) {
  const std::map<std::string, DType> types = {
      {"float32", DType::kFloat32}, {"bfloat16", DType::kBFloat16}, {"float16", DType::kFloat16}};
  if (!types.contains(type_))
    fail("its type is {}, and Weft reads float32, bfloat16 and float16", excerpt(type_));
  const DType dtype = types.at(type_);
  if (values.empty()) return;  // Its other axes may be of any length.
  std::ranges::fill(values, fill_);
  for_each_chunk(box, {box.origin, chunk_shape_}, 0, [&](const Box& chunk) {
    const Decoded* found = decoded(chunk, size_of(dtype), memory_bytes);
    const auto read_at = [&](int64_t offset, std::span<std::byte> bytes) {
      if (found->scratch_offset >= 0)
        return scratch_->read_at(found->scratch_offset + offset, bytes);
      std::memcpy(bytes.data(), &found->bytes[offset], bytes.size());
    };
    if (found != nullptr) copy_stored(read_at, dtype, false, chunk, box, values);
  });
}

int64_t ZarrArray::read_integer() {
  if (!shape_.empty() || !contains({"int32", "uint32", "int64"}, type_))
    fail("it is not one integer");
  const Decoded* found = decoded({}, type_ == "int64" ? 8 : 4, sizeof(int64_t));
  if (found == nullptr) {
    if (std::abs(fill_) > static_cast<float>(kMaxSize)) fail("its fill_value is out of range");
    return static_cast<int64_t>(fill_);
  }
  ByteReader reader(found->bytes);
  const int64_t value = type_ == "int64" ? reader.fixed<int64_t>() : reader.fixed<int32_t>();
  if (value > kMaxSize) fail("its value is out of range");
  return value;
}

}  // namespace weft
