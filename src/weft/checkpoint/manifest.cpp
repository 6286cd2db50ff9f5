#include "weft/checkpoint/manifest.h"

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

constexpr const char* kFormat = "weft-checkpoint";
constexpr int64_t kMaxManifestBytes = int64_t{256} << 20;

// Over the contents and not their spelling, so that reformatting the file does no harm.
std::string checksum_of(Json document) {
  document.erase("checksum");
  return to_hex(checksum(dump_json(document)));
}

int64_t count_at(const Json& object, const char* name) {
  constexpr int64_t kLargest = int64_t{1} << 56;
  const auto count = object.at(name).get<int64_t>();
  if (count < 0 || count > kLargest) fail("{} is out of range", name);
  return count;
}

TensorRecord parse_tensor(const std::string& name, const Json& entry) {
  const Json& chunks = entry.at("chunks");
  if (chunks.size() != 1 || chunks.at(0).at("shape") != entry.at("shape")) {
    fail("{} is stored in parts, which this version of Weft cannot join", name);
  }
  TensorRecord record = {entry.at("shape"), chunks.at(0).at("file"), chunks.at(0).at("checksum")};
  if (record.file != base_name(record.file)) fail("{} lies outside the checkpoint", name);
  return record;
}

Manifest parse_manifest(const Json& document) {
  if (!document.is_object() || document.value("format", "") != kFormat)
    fail("this is not a Weft checkpoint");
  if (document.at("version") != kCheckpointVersion) {
    fail("it has format version {} and this Weft reads version {}; use a newer Weft",
         dump_json(document.at("version")), kCheckpointVersion);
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
                            count_at(data, "row")};
  manifest.tokenizer_checksum = document.at("tokenizer_checksum");
  for (const auto& item : document.at("tensors").items()) {
    manifest.tensors[item.key()] = parse_tensor(item.key(), item.value());
  }
  return manifest;
}

}  // namespace

Manifest Manifest::read(const std::string& directory) {
  const std::string path = join_path(directory, kManifestFile);
  if (!path_exists(path)) {
    fail("{} has no {}, so it is not a Weft checkpoint; Orbax checkpoints cannot be read yet",
         directory, kManifestFile);
  }
  const std::string text = read_file(path, kMaxManifestBytes);
  try {
    return parse_manifest(parse_json(text));
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  } catch (const Json::exception& error) {
    fail("{}: it is damaged: {}", path, error.what());
  }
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
  for (const auto& [name, record] : tensors) {
    const Json chunk = {{"file", record.file},
                        {"offset", std::vector<int64_t>(record.shape.size())},
                        {"shape", record.shape},
                        {"checksum", record.checksum}};
    document["tensors"][name] = {
        {"dtype", "float32"}, {"shape", record.shape}, {"chunks", Json::array({chunk})}};
  }
  document["checksum"] = checksum_of(document);
  return dump_json(document, 1) + '\n';
}

}  // namespace weft
