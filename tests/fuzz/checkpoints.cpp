// The readers of weights.
#include "fuzz/targets.h"
#include "support/safetensors.h"
#include "support/stores.h"
#include "weft/base/byte_reader.h"
#include "weft/base/checksum.h"
#include "weft/checkpoint/adapter.h"
#include "weft/checkpoint/formats/ocdbt.h"
#include "weft/checkpoint/reader.h"
#include "weft/io/safetensors.h"

namespace weft::testing {
namespace {

// A job compares shapes with its model's before it reads, so these only read what is small.
void read_small_tensors(const std::string& path) {
  const Checkpoint checkpoint(path);
  TensorStore& store = checkpoint.store();
  for (const NamedShape& tensor : store.tensors) {
    if (tensor.whole().elements() <= 1 << 16) read_whole(store, tensor);
  }
  store.steps_done();
}

// A whole file, or if it starts as JSON does, a header.
void parse_safetensors(std::string_view input, const TempDir& scratch) {
  std::string bytes(input);
  if (input.starts_with('{'))
    bytes = std::string(bytes_of(input.size())) + bytes + std::string(64, '\1');
  const std::string path = scratch.write("weights.safetensors", bytes);
  const SafetensorsReader file(path);
  for (const std::string& name : file.names())
    widen_to_float32(file.find(name)->dtype, read_bytes(file, name));
}

Strings safetensors_seeds() {
  return {contents_of(fixture("tuning/adapter/adapter_model.safetensors")),
          R"({"__metadata__": {"format": "pt"},
              "a": {"dtype": "F32", "shape": [2, 4], "data_offsets": [0, 32]},
              "b": {"dtype": "BF16", "shape": [2, 1, 4], "data_offsets": [32, 48]},
              "c": {"dtype": "F16", "shape": [8], "data_offsets": [48, 64]},
              "d": {"dtype": "F32", "shape": [0], "data_offsets": [64, 64]}})"};
}

constexpr std::array kFuzzedFamilies = {"deepseek_v3", "gemma3_text", "gpt2",  "gpt_oss",
                                        "llama4_text", "mixtral",     "olmo3", "qwen3_next"};

// Weft's manifest, which has tensors, or else Transformers' config.json.
void parse_description(std::string_view input, const TempDir& scratch) {
  Json document = parse_json(input);
  if (!document.is_object()) return;
  if (document.contains("tensors")) {
    document.erase("checksum");
    document["checksum"] = to_hex(checksum(dump_json(document)));
    if (!path_exists(scratch.path("weft")))
      copy_tree(source_path("tests/fixtures/checkpoint-v2"), scratch.path("weft"));
    return read_small_tensors(parent_of(scratch.write("weft/manifest.json", dump_json(document))));
  }
  std::string family = kFuzzedFamilies[0];
  for (const char* name : kFuzzedFamilies) {
    if (document.value("model_type", Json()) == name) family = name;
  }
  if (!path_exists(scratch.path(family)))
    copy_tree(fixture("families/" + family), scratch.path(family));
  read_small_tensors(parent_of(scratch.write(family + "/config.json", input)));
}

Strings description_seeds() {
  Strings seeds = {contents_of(source_path("tests/fixtures/checkpoint-v2/manifest.json"))};
  for (const std::string family : kFuzzedFamilies)
    seeds.push_back(contents_of(fixture("families/" + family + "/config.json")));
  return seeds;
}

void parse_adapter_config(std::string_view input, const TempDir& scratch) {
  static const Checkpoint kBase(fixture("adapters/base"));
  static const ModelOptions kModel = model_of(kBase.config(), kBase.path());
  const std::string folder = scratch.path("adapter");
  if (!path_exists(folder)) copy_tree(fixture("adapters/some-layers"), folder);
  scratch.write("adapter/adapter_config.json", input);
  Adapter::open(folder, kModel, &kBase.store());
}

Strings adapter_config_seeds() {
  return {contents_of(fixture("adapters/some-layers/adapter_config.json"))};
}

std::string ocdbt_number(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string ocdbt_file(std::string_view magic, std::string_view body) {
  std::string bytes = std::string(magic) + std::string(10, '\0') += body;
  return bytes += bytes_of(crc32c(bytes));
}

// Of one version, whose root is all of the file "node".
std::string ocdbt_manifest(int64_t node_bytes, char height) {
  return std::string(21, '\0') + "\1\4" + '\0' + "node\1\1" + height + std::string(2, '\0') +
         ocdbt_number(node_bytes);
}

constexpr const char* kFuzzedArray = "params.params.decoder.layers.mlp.wo.kernel";

constexpr std::array kZarrDescriptions = {
    R"({"shape": [2, 2, 2], "chunks": [2, 2, 2], "dtype": "<f4", "order": "C", "fill_value": 0,
        "compressor": null, "filters": null, "dimension_separator": "."})",
    R"({"shape": [2, 2, 2], "data_type": "float32", "fill_value": 0, "chunk_key_encoding":
        {"name": "default", "configuration": {"separator": "."}}, "chunk_grid": {"configuration":
        {"chunk_shape": [2, 2, 2]}}, "codecs": [{"name": "sharding_indexed", "configuration":
        {"chunk_shape": [2, 2, 2], "index_codecs": [{}, {}], "index_location": "end", "codecs":
        [{"name": "bytes", "configuration": {"endian": "little"}}]}}]})"};

// Zarr's description of an array; or after 'm' a database's manifest; or else its root.
void parse_orbax(std::string_view input, const TempDir& scratch) {
  if (input.starts_with('{')) {
    const bool is_version_2 = input.find("dtype") != std::string_view::npos;
    const std::string folder = is_version_2 ? "zarr2/" : "zarr3/";
    const std::string array = folder + kFuzzedArray;
    const std::string chunk(32, '\1');
    const std::string index = std::string(8, '\0') += bytes_of(chunk.size());
    scratch.write(array + (is_version_2 ? "/.zarray" : "/zarr.json"), input);
    scratch.write(array + "/0.0.0", chunk);
    scratch.write(array + "/c.0.0.0", chunk + index += bytes_of(crc32c(index)));
    return read_small_tensors(parent_of(scratch.write(folder + "_METADATA", "{}")));
  }
  const bool is_manifest = input.starts_with('m');
  const std::string node =
      ocdbt_file("\x0C\xDB\x20\xDE", is_manifest ? std::string(3, '\0') : input);
  const std::string manifest =
      is_manifest ? std::string(input.substr(1))
                  : ocdbt_manifest(std::ssize(node), input.empty() ? '\0' : input[0]);
  scratch.write("ocdbt/node", node);
  const std::string folder =
      parent_of(scratch.write("ocdbt/manifest.ocdbt", ocdbt_file("\x0C\xDB\x3A\x2A", manifest)));
  is_manifest ? void(read_ocdbt(folder)) : read_small_tensors(folder);
}

Strings orbax_seeds() {
  const std::string first_key = kFuzzedArray + std::string("/.zarray");
  const std::string description = kZarrDescriptions[0];
  // A description in the leaf, and a chunk in a file.
  const std::string leaf = std::string("\0\1\4\0node\2", 9) + ocdbt_number(first_key.size() - 7) +
                           ocdbt_number(first_key.size()) + '\5' + first_key + "0.0.0" +
                           ocdbt_number(description.size()) + std::string("\x20\0\1\0\0", 5) +
                           description;
  return {kZarrDescriptions[0], kZarrDescriptions[1], leaf, 'm' + ocdbt_manifest(21, 0)};
}

}  // namespace

std::vector<FuzzTarget> checkpoint_targets() {
  return {{"safetensors", safetensors_seeds, parse_safetensors},
          {"descriptions", description_seeds, parse_description},
          {"adapters", adapter_config_seeds, parse_adapter_config},
          {"orbax", orbax_seeds, parse_orbax}};
}

}  // namespace weft::testing
