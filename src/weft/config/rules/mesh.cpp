// The devices, and how the mesh's axes share them.
#include <algorithm>
#include <cmath>

#include "weft/base/arithmetic.h"
#include "weft/config/builtin.h"
#include "weft/config/key_table.h"
#include "weft/config/rules.h"

namespace weft {
namespace {

constexpr int64_t kMaxSlices = 1 << 16;

Strings known_axes() { return parse_json(find_key("mesh_axes")->default_json).get<Strings>(); }

std::string degree_key(const std::string& network, const std::string& axis) {
  return fmt::format("{}_{}_parallelism", network, axis == "stage" ? "pipeline" : axis);
}

std::optional<int64_t> topology_devices(Rules& rules) {
  const std::string wanted = to_lower(rules.config.text("compile_topology"));
  Strings names;
  for (const TableRow& row : builtin_table("topologies.tsv")) {
    if (row.at("name") == wanted) return parse_integer(row.at("devices_per_slice"));
    names.push_back(row.at("name"));
  }
  rules.require(false, {"compile_topology"},
                "there is no such topology; try one such as " +
                    closest_match(wanted, names).value_or("v5e-256"));
  return std::nullopt;
}

std::optional<int64_t> subslice_devices(Rules& rules) {
  constexpr int64_t kMaxDevices = 1 << 20;
  int64_t devices = 1;
  for (const std::string& part : split(rules.config.text("subslice_shape"), ',')) {
    const int64_t size = parse_integer(trim(part)).value_or(0);
    if (!rules.require(size > 0 && size <= kMaxDevices / devices, {"subslice_shape"},
                       "write positive sizes, such as 4,4")) {
      return std::nullopt;
    }
    devices *= size;
  }
  return devices;
}

// The axes above 1, once the one that is -1 has taken what the others leave of `available`.
Json filled_mesh(Rules& rules, const std::string& network, int64_t available,
                 const std::string& resource) {
  Json mesh = Json::object();
  Strings keys;
  Strings open_axes;
  double product = 1;
  for (const std::string& axis : known_axes()) {
    const std::string key = degree_key(network, axis);
    const int64_t degree = rules.config.integer(key);
    if (degree == 1 || !rules.require(degree != 0, {key}, "a degree is positive, or -1")) continue;
    keys.push_back(key);
    if (degree < 0) {
      open_axes.push_back(axis);
    } else {
      mesh[axis] = degree;
      product *= static_cast<double>(degree);
    }
  }
  if (keys.empty()) keys.push_back(degree_key(network, network == "ici" ? "fsdp" : "data"));
  const double left = static_cast<double>(available) / product;
  if (rules.require(open_axes.size() <= 1, keys, "only one of these can be -1") &&
      rules.require(open_axes.empty() ? left == 1 : left == std::trunc(left), keys,
                    fmt::format("the degrees multiply to {}, which {} the {} {}", product,
                                open_axes.empty() ? "differs from" : "does not divide", available,
                                resource)) &&
      left > 1) {
    mesh[open_axes[0]] = static_cast<int64_t>(left);
  }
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
  if (rule != rules.end())
    (*rule)[1] = Strings{"stage", "data", "fsdp", "fsdp_transpose", "expert"};
  config.derive("logical_axis_rules", rules);
}

void list_degrees(Rules& rules, const std::string& network) {
  Config& config = rules.config;
  if (!config.is_null(network + "_parallelism")) return;  // Given whole, for axes of its own.
  const Strings axes = config.strings("mesh_axes");
  for (const auto& used : config.value(network + "_mesh").items()) {
    rules.require(contains(axes, used.key()), {degree_key(network, used.key()), "mesh_axes"},
                  "mesh_axes lacks the axis " + used.key());
  }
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

void derive_mesh(Rules& rules, int64_t local_devices) {
  Config& config = rules.config;
  std::optional<int64_t> per_slice = local_devices;
  int64_t slices = 1;
  if (!config.text("compile_topology").empty()) {
    per_slice = topology_devices(rules);
    const int64_t asked = config.integer("compile_topology_num_slices");
    if (rules.require(asked == -1 || (asked > 0 && asked <= kMaxSlices),
                      {"compile_topology_num_slices"},
                      fmt::format("it must be from 1 to {}", kMaxSlices))) {
      slices = std::max<int64_t>(1, asked == -1 ? config.integer("num_slices") : asked);
    }
  } else if (!config.text("subslice_shape").empty() && config.flag("enable_single_controller")) {
    per_slice = subslice_devices(rules);
  }
  rules.require(config.integer("num_slices") == -1 || config.integer("num_slices") == slices,
                {"num_slices"}, fmt::format("there are {} slices; leave it at -1", slices));
  config.derive("num_slices", slices);
  config.derive("num_target_devices", per_slice.value_or(1) * slices);
  if (!per_slice) rules.distrust("num_target_devices");
  config.derive("ici_mesh",
                per_slice
                    ? filled_mesh(rules, "ici", *per_slice,
                                  "device(s) of a slice; compile_topology describes other machines")
                    : Json::object());
  config.derive("dcn_mesh", filled_mesh(rules, "dcn", slices, "slice(s)"));

  config.derive("using_pipeline_parallelism", mesh_size(config, "stage") > 1);
  if (config.flag("using_pipeline_parallelism")) put_stages_first(config);
  list_degrees(rules, "ici");
  list_degrees(rules, "dcn");
  const bool experts_split_rows = config.text("expert_shard_attention_option") == "context";
  config.derive("context_parallel_size",
                checked_product(mesh_size(config, "context"),
                                experts_split_rows ? mesh_size(config, "expert") : 1));
  if (config.integer("quantization_local_shard_count") == -1) {
    config.derive("quantization_local_shard_count", slices);
  }
}

}  // namespace weft
