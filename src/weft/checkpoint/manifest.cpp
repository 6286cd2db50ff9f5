#include "weft/checkpoint/manifest.h"

#include "weft/base/arithmetic.h"
#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/checkpoint/formats/tensor_store.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/nn/adapters.h"

namespace weft {
namespace {

constexpr const char* kFormat = "weft-checkpoint";

// Over the contents and not their spelling, so that reformatting the file does no harm.
std::string checksum_of(Json document) {
  document.erase("checksum");
  return to_hex(checksum(dump_json(document)));
}

int64_t count_at(const Json& object, const char* name) { return json_count(object.at(name), name); }

StoredQuantization parse_quantization(const std::string& name, const Json& entry,
                                      const TensorRecord& record) {
  const Json& matrix = entry.at("matrix");
  const StoredQuantization found = {
      entry.at("dtype") == "int8" ? NumberFormat::kInt8 : NumberFormat::kInt4,
      {count_at(matrix, "depth"), count_at(matrix, "columns"), matrix.at("transposed")}};
  const int64_t elements = record.chunks[0].box.elements();
  const int64_t each = checked_product(found.form.depth, found.form.columns);
  if (entry.at("dtype") != facts_of(found.format).name || record.chunks.size() != 1 ||
      record.shape.empty() || record.chunks[0].box.shape != record.shape ||
      (elements != each && elements / record.shape[0] != each))
    fail("the quantization of {} is not valid", excerpt(name));
  return found;
}

TensorRecord parse_tensor(const std::string& name, const Json& entry) {
  const auto counts_at = [&](const Json& object, const char* field) {
    return json_counts(object.at(field), fmt::format("the {} of {}", field, excerpt(name)));
  };
  TensorRecord record = {counts_at(entry, "shape")};
  // No box within it can then overflow.
  int64_t elements = 1;
  for (const int64_t size : record.shape) elements = checked_product(elements, size);
  for (const Json& stored : entry.at("chunks")) {
    const Chunk chunk = {{counts_at(stored, "offset"), counts_at(stored, "shape")},
                         stored.at("file"),
                         stored.at("name"),
                         stored.at("checksum")};
    const Box& box = chunk.box;
    bool is_inside =
        box.origin.size() == record.shape.size() && box.shape.size() == record.shape.size();
    for (size_t i = 0; is_inside && i < box.shape.size(); ++i) {
      is_inside = box.shape[i] > 0 && box.origin[i] + box.shape[i] <= record.shape[i];
    }
    if (!is_inside || chunk.checksum.empty()) fail("a chunk of {} is not valid", excerpt(name));
    if (chunk.file != base_name(chunk.file) || !stays_inside(chunk.file))
      fail("{} lies outside the checkpoint", excerpt(name));
    record.chunks.push_back(chunk);
  }
  if (record.chunks.empty()) fail("{} has no chunk", excerpt(name));
  if (entry.contains("matrix")) record.quantization = parse_quantization(name, entry, record);
  return record;
}

Manifest parse_manifest(const Json& document) {
  if (!document.is_object() || document.value("format", "") != kFormat)
    fail("this is not a Weft checkpoint");
  if (const Json& version = document.at("version"); !version.is_number_integer() ||
                                                    version < kCheckpointVersion ||
                                                    version > kAdapterVariantsCheckpointVersion) {
    fail("it has format version {} and this Weft reads up to version {}; use a newer Weft",
         dump_json(version), kAdapterVariantsCheckpointVersion);
  }
  if (document.at("checksum") != checksum_of(document)) {
    fail("it was damaged or edited; restore it, or use an earlier checkpoint");
  }
  Manifest manifest;
  manifest.step = count_at(document, "step");
  for (const auto& item : document.at("config").items())
    manifest.config[item.key()] = dump_json(item.value());
  const Json& data = document.at("data");
  manifest.data_fingerprint = data.at("fingerprint");
  manifest.data_position = {count_at(data, "epoch"), count_at(data, "window"),
                            count_at(data, "row"), data.value("cursors", std::vector<int64_t>())};
  manifest.tokenizer_checksum = document.at("tokenizer_checksum");
  if (document.contains("base")) manifest.base = WeightsIdentity::from_json(document["base"]);
  const Json starts = document.value("starts", Json::object());
  for (const auto& item : starts.items())
    manifest.starts[item.key()] = WeightsIdentity::from_json(item.value());
  for (const auto& item : document.at("tensors").items()) {
    manifest.tensors[item.key()] = parse_tensor(item.key(), item.value());
  }
  return manifest;
}

bool is_plain_lora(const Manifest& manifest) {
  for (const char* key : {"lora.rank_pattern", "lora.alpha_pattern"}) {
    if (manifest.config.contains(key) && manifest.config.at(key) != "{}") return false;
  }
  return std::ranges::none_of(manifest.tensors, [&](const auto& entry) {
    const std::string& name = entry.first;
    if (is_adapter_name(name))
      return name.ends_with(kAdapterMagnitude) || is_table_name(adapted_name(name));
    return manifest.base && !NamedShape{name}.is_optimizer_state();
  });
}

}  // namespace

WeightsIdentity WeightsIdentity::from_json(const Json& object) {
  return {object.at("path"), object.at("fingerprint"), object.value("checksum", ""),
          object.value("vision_checksum", "")};
}

Json WeightsIdentity::to_json() const {
  Json object = {{"path", path}, {"fingerprint", fingerprint}};
  if (!checksum.empty()) object["checksum"] = checksum;
  if (!vision_checksum.empty()) object["vision_checksum"] = vision_checksum;
  return object;
}

Manifest Manifest::read(const std::string& directory) {
  const std::string path = join_path(directory, kManifestFile);
  if (!path_exists(path))
    fail("{} has no {}, so it is not a Weft checkpoint", directory, kManifestFile);
  const std::string text = read_file(path, kMaxManifestBytes);
  return with_context([&] { return from_text(text); }, "{}", path);
}

Manifest Manifest::from_text(const std::string& text) {
  try {
    return parse_manifest(parse_json(text));
  } catch (const Json::exception& error) {
    fail("it is damaged: {}", error.what());
  }
}

bool Manifest::has_adapters() const {
  return std::ranges::any_of(tensors,
                             [](const auto& entry) { return is_adapter_name(entry.first); });
}

std::string Manifest::to_text() const {
  Json document = {{"format", kFormat},
                   {"version", kCheckpointVersion},
                   {"step", step},
                   {"config", Json::object()},
                   {"tokenizer_checksum", tokenizer_checksum},
                   {"tensors", Json::object()}};
  for (const auto& [key, value] : config) document["config"][key] = parse_json(value);
  document["data"] = {{"fingerprint", data_fingerprint},
                      {"epoch", data_position.epoch},
                      {"window", data_position.window},
                      {"row", data_position.row}};
  if (!data_position.cursors.empty()) document["data"]["cursors"] = data_position.cursors;
  for (const auto& [name, record] : tensors) {
    Json chunks = Json::array();
    for (const Chunk& chunk : record.chunks) {
      chunks.push_back({{"file", chunk.file},
                        {"name", chunk.name},
                        {"offset", chunk.box.origin},
                        {"shape", chunk.box.shape},
                        {"checksum", chunk.checksum}});
    }
    document["tensors"][name] = {{"dtype", "float32"}, {"shape", record.shape}, {"chunks", chunks}};
    if (!record.quantization) continue;
    const auto& [format, form] = *record.quantization;
    document["version"] = kQuantizedCheckpointVersion;
    document["tensors"][name]["dtype"] = facts_of(format).name;
    document["tensors"][name]["matrix"] = {
        {"depth", form.depth}, {"columns", form.columns}, {"transposed", form.is_transposed}};
  }
  if (has_adapters())
    document["version"] =
        is_plain_lora(*this) ? kAdaptedCheckpointVersion : kAdapterVariantsCheckpointVersion;
  if (base) document["base"] = base->to_json();
  for (const auto& [key, start] : starts) document["starts"][key] = start.to_json();
  document["checksum"] = checksum_of(document);
  return dump_json(document, 1) + '\n';
}

}  // namespace weft
