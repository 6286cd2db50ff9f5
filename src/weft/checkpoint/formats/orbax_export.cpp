#include "weft/checkpoint/formats/orbax_export.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>

#include "weft/base/arithmetic.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

// Where one of Weft's tensors lies among MaxText's arrays.
struct ScannedPlace {
  // Puts a number for each axis that counts layers among those for the tensor's own axes.
  std::vector<int64_t> spliced(std::vector<int64_t> own, const std::vector<int64_t>& added) const {
    own.insert(own.begin() + axis, added.begin(), added.end());
    return own;
  }

  std::string array;
  std::vector<int64_t> layer;  // Its index on each axis that counts layers.
  int64_t axis = 1;            // The first of those, as by MaxText's default param_scan_axis.
};

ScannedPlace scanned_place(const std::string& name, const LayerScan& scan) {
  using Form = LayerScan::Form;
  // Such as decoder.moe_layers_3.mlp.wo.kernel.
  const Strings levels = split(name, '.');
  if (scan.form == Form::kUnscanned || levels.size() < 3 || levels[0] != "decoder") return {name};
  const size_t cut = levels[1].rfind('_');
  const std::string stack = levels[1].substr(0, cut);
  const std::optional<int64_t> number = parse_integer(levels[1].substr(cut + 1));
  if (!number || !stack.ends_with("layers")) return {name};
  const std::string rest = join({levels.begin() + 2, levels.end()}, ".");
  if (scan.form == Form::kPlain) return {fmt::format("decoder.{}.{}", stack, rest), {*number}};

  const int64_t turn = *number / scan.cycle;
  const int64_t place = *number % scan.cycle;
  const bool is_whole = turn < scan.layers / scan.cycle;
  std::vector<int64_t> layer;
  if (is_whole) layer.push_back(turn);
  std::string level = fmt::format("layers_{}", place);
  if (scan.form == Form::kNestedCycles) {
    const bool is_last = place == scan.cycle - 1;
    level = is_last ? "global_layer" : "local_layers";
    if (!is_last) layer.push_back(place);
  }
  return {fmt::format("decoder.{}.{}.{}", is_whole ? "layers" : "layers_remainder", level, rest),
          layer};
}

struct ExportedArray {
  std::vector<int64_t> shape;
  std::vector<int64_t> chunk;
  DType dtype;
};

// A chunk is some rows of one layer, so each can be written as soon as it is read.
std::vector<int64_t> chunk_of(const NamedShape& tensor, int64_t bytes) {
  std::vector<int64_t> chunk = tensor.shape;
  const int64_t row_bytes = tensor.whole().elements() / chunk[0] * size_of(DType::kFloat32);
  const int64_t chunks = ceil_div(chunk[0], std::max<int64_t>(1, bytes / row_bytes));
  chunk[0] = ceil_div(chunk[0], chunks);
  return chunk;
}

void write_chunk(const std::string& path, const std::vector<float>& values, DType dtype) {
  const auto write = [&](const auto& stored) {
    write_file(path,
               {reinterpret_cast<const char*>(stored.data()), std::span(stored).size_bytes()});
  };
  if (dtype == DType::kFloat32) return write(values);
  std::vector<uint16_t> halves(values.size());
  std::ranges::transform(values, halves.begin(), float_to_bfloat16);
  write(halves);
}

class OrbaxWriter {
 public:
  OrbaxWriter(const std::string& folder, const OrbaxExportOptions& options)
      : step_(join_path(folder, kOrbaxStep)),
        items_(join_path(folder, kOrbaxItems)),
        options_(options) {}

  void add(const NamedShape& tensor, BlockSource source) {
    // MaxText keeps such state beside the parameters, and scans it along its first axis.
    const bool is_trained = !options_.untrained.contains(tensor.name);
    ScannedPlace place = scanned_place(tensor.name, options_.scan);
    place.array.insert(0, is_trained ? "params.params." : "nnx_aux.model.");
    if (!is_trained) place.axis = 0;

    const Box chunk = {{}, chunk_of(tensor, options_.chunk_bytes)};
    const std::vector<int64_t> ones(place.layer.size(), 1);
    const ExportedArray alone = {place.spliced(tensor.shape, ones),
                                 place.spliced(chunk.shape, ones),
                                 is_trained ? options_.dtype : DType::kFloat32};
    ExportedArray& array = arrays_.try_emplace(place.array, alone).first->second;
    for (int64_t i = 0; i < std::ssize(place.layer); ++i)
      array.shape[place.axis + i] = std::max(array.shape[place.axis + i], place.layer[i] + 1);

    const std::string folder = join_path(items_, place.array);
    make_directories(folder);
    std::vector<int64_t> index(tensor.shape.size());
    for (Box box = tensor.whole(); box.origin[0] < tensor.shape[0]; ++index[0]) {
      box.shape[0] = std::min(chunk.shape[0], tensor.shape[0] - box.origin[0]);
      std::vector<float> values = source(tensor.name, box);
      values.resize(chunk.elements());  // Zarr pads the last.
      const std::string key = fmt::to_string(fmt::join(place.spliced(index, place.layer), "."));
      write_chunk(join_path(folder, key), values, array.dtype);
      box.origin[0] += chunk.shape[0];
    }
  }

  void finish() const {
    Json tree;
    for (const auto& [name, array] : arrays_) {
      write_file(join_path(items_, name + "/.zarray"), dump_json(zarr_metadata(array)));
      const Strings levels = split(name, '.');
      tree[fmt::format("('{}')", join(levels, "', '"))] = leaf_metadata(levels);
    }
    write_file(join_path(items_, "_METADATA"),
               dump_json({{"tree_metadata", tree},
                          {"use_ocdbt", false},
                          {"use_zarr3", false},
                          {"store_array_data_equal_to_fill_value", true},
                          {"custom_metadata", nullptr}}));
    write_file(join_path(step_, "_CHECKPOINT_METADATA"), dump_json(step_metadata()));
    for (const std::string& folder : {items_, step_})
      write_file(join_path(folder, "commit_success.txt"), "Written by weft convert.\n");
  }

 private:
  static Json zarr_metadata(const ExportedArray& array) {
    return {{"zarr_format", 2},      {"shape", array.shape},
            {"chunks", array.chunk}, {"dtype", array.dtype == DType::kFloat32 ? "<f4" : "bfloat16"},
            {"order", "C"},          {"dimension_separator", "."},
            {"compressor", nullptr}, {"filters", nullptr},
            {"fill_value", nullptr}};
  }

  // Orbax would want a saved mesh to restore a jax.Array with no target.
  static Json leaf_metadata(const Strings& levels) {
    constexpr int kKeyOfDict = 2;
    Json keys;
    for (const std::string& level : levels)
      keys.push_back({{"key", level}, {"key_type", kKeyOfDict}});
    return {{"key_metadata", keys},
            {"value_metadata", {{"value_type", "np.ndarray"}, {"skip_deserialize", false}}}};
  }

  Json step_metadata() const {
    const int64_t now =
        std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
    const char* handler =
        "orbax.checkpoint._src.handlers.pytree_checkpoint_handler.PyTreeCheckpointHandler";
    return {
        {"item_handlers", {{"items", handler}}},
        {"metrics", Json::object()},
        {"performance_metrics", Json::object()},
        {"init_timestamp_nsecs", now},
        {"commit_timestamp_nsecs", now},
        {"custom_metadata", {{"scan_layers", options_.scan.form != LayerScan::Form::kUnscanned}}}};
  }

  std::string step_;
  std::string items_;
  const OrbaxExportOptions& options_;
  std::map<std::string, ExportedArray> arrays_;
};

}  // namespace

void write_orbax_checkpoint(const std::string& folder, const std::vector<NamedShape>& tensors,
                            const OrbaxExportOptions& options, BlockSource source) {
  OrbaxWriter writer(folder, options);
  for (const NamedShape& tensor : tensors) writer.add(tensor, source);
  writer.finish();
}

}  // namespace weft
