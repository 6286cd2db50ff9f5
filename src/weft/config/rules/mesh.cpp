// The devices, and how the mesh's axes share them.
#include <algorithm>
#include <cmath>

#include "weft/base/arithmetic.h"
#include "weft/config/builtin.h"
#include "weft/config/key_table.h"
#include "weft/config/mesh_advice.h"
#include "weft/config/named_meshes.h"
#include "weft/config/rules.h"

namespace weft {
namespace {

Strings known_axes() { return parse_json(find_key("mesh_axes")->default_json).get<Strings>(); }

std::string degree_key(const std::string& network, const std::string& axis) {
  return fmt::format("{}_{}_parallelism", network, axis == "stage" ? "pipeline" : axis);
}

std::optional<int64_t> topology_devices(DraftConfig& config, const std::string& own_chip) {
  const std::string wanted = to_lower(config.text("compile_topology"));
  if (const std::optional<TableRow> row = builtin_topology(wanted))
    return parse_integer(row->at("devices_per_slice"));
  if (const std::optional<int64_t> own = devices_of_own_topology(wanted, own_chip)) return own;
  Strings names;
  for (const TableRow& row : builtin_table("topologies.tsv")) names.push_back(row.at("name"));
  config.require(
      false, {"compile_topology"},
      "there is no such topology; try one such as " +
          closest_match(wanted, names).value_or(own_chip.empty() ? "v5e-256" : own_chip + "-8"));
  return std::nullopt;
}

int64_t count_slices(DraftConfig& config, int64_t found) {
  constexpr int64_t kMaxSlices = 1 << 16;
  const bool is_compiled = !config.text("compile_topology").empty() &&
                           config.integer("compile_topology_num_slices") != -1;
  const std::string key = is_compiled ? "compile_topology_num_slices" : "num_slices";
  const int64_t slices = config.integer(key) == -1 ? found : config.integer(key);
  const bool is_valid = config.require(slices > 0 && slices <= kMaxSlices, {key},
                                       fmt::format("it must be from 1 to {}, or -1", kMaxSlices));
  config.require(config.integer("num_slices") == -1 || config.integer("num_slices") == slices,
                 {"num_slices", key}, "they must agree");
  return is_valid ? slices : 1;
}

std::optional<int64_t> subslice_devices(DraftConfig& config) {
  constexpr int64_t kMaxDevices = 1 << 20;
  int64_t devices = 1;
  for (const std::string& part : split(config.text("subslice_shape"), ',')) {
    const int64_t size = parse_integer(trim(part)).value_or(0);
    if (!config.require(size > 0 && size <= kMaxDevices / devices, {"subslice_shape"},
                        "write positive sizes, such as 4,4")) {
      return std::nullopt;
    }
    devices *= size;
  }
  return devices;
}

std::string explain_misfit(const Config& config, const std::string& network, double product,
                           int64_t available) {
  const bool is_ici = network == "ici";
  Strings above_one;
  std::vector<Degree> changeable;
  for (const std::string& axis : known_axes()) {
    const Degree degree = {degree_key(network, axis), config.integer(degree_key(network, axis))};
    if (degree.size > 1) above_one.push_back(fmt::format("{} {}", axis, degree.size));
    if (degree.size != 0 && (degree.size != 1 || axis == (is_ici ? "fsdp" : "data")))
      changeable.push_back(degree);
  }
  const char* more = !is_ici ? "num_slices"
                     : config.text("compile_topology").empty()
                         ? "cpu_device_count, mpirun or compile_topology"
                         : "compile_topology";
  return fmt::format(
      "the degrees{} multiply to {}, and there {}. These would work: {}. Or change {}",
      above_one.empty() ? "" : " (" + join(above_one, " x ") + ')', product,
      fmt::format("{} {} {}{}", available == 1 ? "is" : "are", available,
                  is_ici ? "device" : "slice", available == 1 ? "" : "s") +
          (is_ici && config.integer("num_slices") > 1 ? " in a slice" : ""),
      join(nearest_layouts(changeable, available), "; or "), more);
}

// The axes above 1, once the one that is -1 has taken what the others leave of `available`.
Json filled_mesh(DraftConfig& config, const std::string& network, int64_t available) {
  Json mesh = Json::object();
  Strings keys;
  Strings open_axes;
  double product = 1;
  for (const std::string& axis : known_axes()) {
    const std::string key = degree_key(network, axis);
    const int64_t degree = config.integer(key);
    if (degree == 1 || !config.require(degree != 0, {key}, "a degree is positive, or -1")) continue;
    if (degree < 0) {
      open_axes.push_back(axis);
    } else {
      keys.push_back(key);
      mesh[axis] = degree;
      product *= static_cast<double>(degree);
    }
  }
  if (open_axes.size() > 1) {
    keys.clear();
    for (const std::string& axis : open_axes) keys.push_back(degree_key(network, axis));
  }
  if (keys.empty()) keys.push_back(degree_key(network, network == "ici" ? "fsdp" : "data"));
  const double left = static_cast<double>(available) / product;
  const bool fits =
      open_axes.empty() ? left == 1 : open_axes.size() == 1 && left == std::trunc(left);
  if (!config.require(fits, keys,
                      (open_axes.size() > 1 ? "only one can be -1; " : "") +
                          explain_misfit(config, network, product, available))) {
    return Json::object();
  }
  if (left > 1) mesh[open_axes[0]] = static_cast<int64_t>(left);
  return mesh;
}

// Axes that cross slices run best when they come first, and a pipeline's usually does.
void put_stages_first(Config& config) {
  Strings axes = {"stage"};
  for (const std::string& axis : known_axes()) {
    const bool is_optional = axis == "diloco" || axis == "context_usp_ulysses";
    if (axis != "stage" && (!is_optional || mesh_size(config, axis) > 1)) axes.push_back(axis);
  }
  config.derive("mesh_axes", axes);
  config.derive("data_sharding", Json::array({Json(axes)}));
  Json rules = config.value("logical_axis_rules");
  const auto rule = std::find_if(rules.begin(), rules.end(), [](const Json& candidate) {
    return candidate[0] == "activation_embed_and_logits_batch";
  });
  if (rule != rules.end() && config.text("custom_mesh_and_rule").empty())
    (*rule)[1] = Strings{"stage", "data", "fsdp", "fsdp_transpose", "expert"};
  config.derive("logical_axis_rules", rules);
}

// Before mesh_axes gains any axis that it lacks.
void require_named_axes(DraftConfig& config, const std::string& network) {
  if (config.text("custom_mesh_and_rule").empty()) return;
  const Strings axes = config.strings("mesh_axes");
  for (const auto& used : config.value(network + "_mesh").items()) {
    const std::string key = degree_key(network, used.key());
    if (!config.require(
            contains(axes, used.key()), {key, "custom_mesh_and_rule"},
            fmt::format(
                "this mesh has only the axes {}; set that degree to 1, or name another mesh",
                join(axes, ", "))))
      config.distrust(key);
  }
}

void list_degrees(DraftConfig& config, const std::string& network) {
  if (!config.is_null(network + "_parallelism")) return;  // Given whole, for axes of its own.
  const Strings axes = config.strings("mesh_axes");
  for (const auto& used : config.value(network + "_mesh").items()) {
    config.require(contains(axes, used.key()), {degree_key(network, used.key()), "mesh_axes"},
                   "add the axis " + used.key() + " to mesh_axes, or set that degree to 1");
  }
  config.require(std::set(axes.begin(), axes.end()).size() == axes.size() || network != "ici",
                 {"mesh_axes"}, "an axis appears twice; remove one");
  std::vector<int64_t> degrees;
  for (const std::string& axis : axes) {
    const std::string key = degree_key(network, axis);
    degrees.push_back(find_key(key) == nullptr ? 1 : config.integer(key));
  }
  config.derive(network + "_parallelism", degrees);
}

}  // namespace

int64_t mesh_size(const Config& config, const std::string& axis) {
  return config.value("ici_mesh").value(axis, int64_t{1}) *
         config.value("dcn_mesh").value(axis, int64_t{1});
}

void derive_devices(DraftConfig& config, const ConfigSources& sources) {
  const int64_t processes = sources.processes;
  const int64_t slices =
      count_slices(config, config.text("compile_topology").empty() ? sources.slices : 1);
  std::optional<int64_t> per_slice;
  if (!config.text("compile_topology").empty()) {
    per_slice = topology_devices(config, sources.own_chip);
  } else if (!config.text("subslice_shape").empty() && config.flag("enable_single_controller")) {
    per_slice = subslice_devices(config);
  } else if (const int64_t devices = sources.accelerators > 0
                                         ? sources.accelerators
                                         : processes * config.integer("cpu_device_count");
             config.require(devices % slices == 0, {"num_slices", "cpu_device_count"},
                            fmt::format("the slices must divide the {} device(s) of {} process(es)",
                                        devices, processes))) {
    per_slice = devices / slices;
  }
  config.derive("num_slices", slices);
  config.derive("num_target_devices", per_slice.value_or(1) * slices);
  if (!per_slice) config.distrust("num_target_devices");
}

void derive_mesh(DraftConfig& config) {
  const int64_t slices = config.integer("num_slices");
  config.derive("ici_mesh",
                config.trusts("num_target_devices")
                    ? filled_mesh(config, "ici", config.integer("num_target_devices") / slices)
                    : Json::object());
  config.derive("dcn_mesh", filled_mesh(config, "dcn", slices));
  apply_named_mesh(config);
  if (config.text("context_sharding") == "expert")
    config.derive("expert_shard_attention_option", "context");
  require_named_axes(config, "ici");
  require_named_axes(config, "dcn");

  // Neither version of MaxText's own list has every axis.
  const auto is_unlisted = [&](const std::string& axis) {
    return mesh_size(config, axis) > 1 && !contains(config.strings("mesh_axes"), axis);
  };
  if (const Strings all = known_axes();
      !config.origin("mesh_axes").is_changed && std::any_of(all.begin(), all.end(), is_unlisted)) {
    config.derive("mesh_axes", all);
  }
  config.derive("using_pipeline_parallelism", mesh_size(config, "stage") > 1);
  if (config.flag("using_pipeline_parallelism")) put_stages_first(config);
  list_degrees(config, "ici");
  list_degrees(config, "dcn");
  const bool experts_split_rows = config.text("expert_shard_attention_option") == "context";
  config.derive("context_parallel_size",
                checked_product(mesh_size(config, "context"),
                                experts_split_rows ? mesh_size(config, "expert") : 1));
  if (config.integer("quantization_local_shard_count") == -1) {
    config.derive("quantization_local_shard_count", slices);
  }
}

}  // namespace weft
