#include <algorithm>
#include <atomic>

#include "weft/base/arithmetic.h"
#include "weft/base/error.h"
#include "weft/base/threads.h"
#include "weft/checkpoint/formats/maxtext_names.h"
#include "weft/checkpoint/formats/stores.h"
#include "weft/checkpoint/formats/zarr.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

constexpr const char* kDatabase = "manifest.ocdbt";
constexpr const char* kTreeFile = "_METADATA";

// The ways that the saving run's mesh split attention's heads. Each array's entry, itself JSON, has
// that mesh.
int64_t saved_head_shards(const std::string& items) {
  const std::string path = join_path(items, "_sharding");
  const Json arrays = is_file(path) ? read_json(path) : Json::object();
  for (const Json& text : arrays) {
    const Json mesh = text.is_string() ? parse_json_or_null(text.get<std::string>()) : Json();
    if (!mesh.contains("axis_names") || !mesh.contains("shape")) continue;
    const Json& names = mesh["axis_names"];
    const std::vector<int64_t> sizes = json_counts(mesh["shape"], path + "'s mesh");
    int64_t shards = 1;
    for (const char* axis : {"tensor", "tensor_sequence", "tensor_transpose", "sequence"}) {
      const auto index = std::distance(names.begin(), std::find(names.begin(), names.end(), axis));
      if (index < std::min(std::ssize(names), std::ssize(sizes)))
        shards = checked_product(shards, sizes[index]);
    }
    return shards;
  }
  return 1;
}

class Orbax final : public TensorStore {
 public:
  Orbax(const std::string& items, int64_t memory_bytes)
      : items_(items),
        memory_bytes_(memory_bytes),
        values_(is_file(join_path(items, kDatabase)) ? read_ocdbt(items) : list_values(items)) {
    if (const std::string tree = join_path(items, kTreeFile); is_file(tree)) {
      const Json facts = read_json(tree);
      has_every_chunk_ =
          facts.is_object() && facts.value("store_array_data_equal_to_fill_value", Json()) == true;
    }
    std::vector<NamedShape> arrays;
    for (const auto& item : values_) {
      if (!contains({"zarr.json", ".zarray"}, base_name(item.first))) continue;
      names_.push_back(parent_of(item.first));
      if (tensor_name(names_.back())) arrays.push_back({names_.back()});
    }
    if (arrays.empty()) fail("{} holds no parameters of MaxText's", items);
    constexpr int kRequestsAtOnce = 16;
    for_each_on_threads(std::ssize(arrays), kRequestsAtOnce, [&](int64_t i) {
      const ZarrArray array = about(arrays[i].name, [&] { return open(arrays[i].name); });
      arrays[i].shape = array.shape();
      const NamedShape tensor = {tensor_name(arrays[i].name).value()};
      if (!array.is_bfloat16() && !tensor.is_optimizer_state()) is_bfloat16_ = false;
    });
    for (const ArraySlice& slice : unstack(arrays)) {
      const auto other = slices_.find(slice.tensor.name);
      if (other != slices_.end() && other->second.tensor.shape != slice.tensor.shape)
        fail("{}: the arrays {} and {} are one tensor, in two shapes; remove one", items,
             other->second.array, slice.array);
      tensors.push_back(slice.tensor);
      slices_[slice.tensor.name] = slice;
    }
  }

  void read(const std::string& name, const Box& box, std::span<float> values) override {
    const ArraySlice& slice = slices_.at(name);
    about(slice.array, [&] {
      if (!current_ || slice.array != current_name_) current_.emplace(open(slice.array));
      current_name_ = slice.array;
      current_->read(slice.within_array(box), values, memory_bytes_);
    });
  }

  std::optional<int64_t> steps_done() override {
    std::optional<int64_t> steps;
    for (const std::string& name : names_) {
      if (!counts_steps(name)) continue;
      const int64_t own = about(name, [&] { return open(name).read_integer(); });
      if (own < 0 || own != steps.value_or(own)) {
        fail(
            "{}: {} is {}, unlike its other counts of steps; take the weights with "
            "load_parameters_path",
            items_, name, own);
      }
      steps = own;
    }
    return steps;
  }

  bool is_bfloat16() const override { return is_bfloat16_; }
  void release() override { current_.reset(); }

 private:
  ZarrArray open(const std::string& name) const { return {values_, name, has_every_chunk_}; }

  template <typename Work>
  std::invoke_result_t<Work> about(const std::string& array, const Work& work) const {
    return with_context(work, "{}: the array {}", items_, array);
  }

  std::string items_;
  int64_t memory_bytes_;
  StoredValues values_;
  bool has_every_chunk_ = false;
  std::atomic<bool> is_bfloat16_ = true;
  Strings names_;
  std::map<std::string, ArraySlice> slices_;
  std::string current_name_;
  std::optional<ZarrArray> current_;
};

}  // namespace

std::optional<std::string> find_orbax_items(const std::string& path) {
  // The item is pre-training's, Orbax's unnamed one, post-training's, or that of Orbax's API v1.
  for (const std::string item : {"", "items", "default", "model_params", "model", "state"}) {
    std::string folder = item.empty() ? path : join_path(path, item);
    if (is_file(join_path(folder, kDatabase)) || is_file(join_path(folder, kTreeFile)))
      return folder;
  }
  return std::nullopt;
}

std::unique_ptr<TensorStore> open_orbax(const std::string& items, int64_t memory_bytes) {
  std::optional<int64_t> shards;
  return in_unfused_form(std::make_unique<Orbax>(items, memory_bytes), [&] {
    if (!shards) shards = saved_head_shards(items);
    return *shards;
  });
}

}  // namespace weft
