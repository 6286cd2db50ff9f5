#include "weft/plan/hardware.h"

#include <cmath>
#include <set>

#include "weft/backend/plugins.h"
#include "weft/base/error.h"
#include "weft/config/builtin.h"
#include "weft/config/values.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"
#include "weft/io/yaml.h"

namespace weft::plan {
namespace {

struct Figure {
  std::string_view key;
  double* value;
  double least;
  double most;
  bool is_whole = false;
};

constexpr double kTiny = 1e-6;
constexpr double kHuge = 1e6;

std::vector<Figure> figures_of(Hardware& chip) {
  std::vector<Figure> figures = {
      {"compute_capability", &chip.compute_capability, 0, kHuge},
      {"devices_per_chip", &chip.devices_per_chip, 1, 64, true},
      {"memory_gib", &chip.memory_gib, kTiny, kHuge},
      {"host_memory_gib", &chip.host_memory_gib, kTiny, kHuge},
      {"memory_gb_per_second", &chip.memory_gb_per_second, kTiny, kHuge},
      {"matrix_teraflops", &chip.matrix_teraflops, kTiny, kHuge},
      {"float32_teraflops", &chip.float32_teraflops, kTiny, kHuge},
      {"exact_teraflops", &chip.exact_teraflops, kTiny, kHuge},
      {"int8_teraops", &chip.int8_teraops, kTiny, kHuge},
      {"float8_teraflops", &chip.float8_teraflops, kTiny, kHuge},
      {"vector_teraops", &chip.vector_teraops, kTiny, kHuge},
      {"sustained_clock", &chip.sustained_clock, kTiny, 1},
      {"matrix_tile", &chip.matrix_tile, 1, 4096, true},
      {"multiprocessors", &chip.multiprocessors, 0, kHuge, true},
      {"launch_microseconds", &chip.launch_microseconds, 0, kHuge},
      {"cores", &chip.cores, 1, kHuge, true},
      {"fresh_memory_gb_per_second", &chip.fresh_memory_gb_per_second, kTiny, kHuge},
      {"strided_read_nanoseconds", &chip.strided_read_nanoseconds, 0, kHuge},
      {"aliased_read_nanoseconds", &chip.aliased_read_nanoseconds, 0, kHuge},
      {"torus_axes", &chip.torus_axes, 0, 3, true},
      {"ring_multiple", &chip.ring_multiple, 0, kHuge, true},
      {"node_chips", &chip.node_chips, 0, kHuge, true},
      {"link_gb_per_second", &chip.link_gb_per_second, kTiny, kHuge},
      {"die_gb_per_second", &chip.die_gb_per_second, kTiny, kHuge},
      {"network_gb_per_second", &chip.network_gb_per_second, kTiny, kHuge},
      {"host_gb_per_second", &chip.host_gb_per_second, kTiny, kHuge},
      {"hop_microseconds", &chip.hop_microseconds, 0, kHuge},
      {"network_microseconds", &chip.network_microseconds, 0, kHuge}};
  for (const auto& [key, value] : kEfficiencies)
    figures.push_back({key, &(chip.efficiencies.*value), key.ends_with("efficiency") ? kTiny : 0,
                       is_share(value) ? kLargestShare : kHuge});
  return figures;
}

// In any of the forms that a run's keys take.
Json typed(std::string_view key, const std::string& type, const Json& written) {
  return typed_value({.name = std::string(key), .types = {type}}, written);
}

void read_figure(const Figure& figure, const Json& written) {
  const double value = typed(figure.key, "float", written).get<double>();
  if (value < figure.least || value > figure.most ||
      (figure.is_whole && value != std::trunc(value))) {
    fail("{} must be a {}number from {} to {}", figure.key, figure.is_whole ? "whole " : "",
         figure.least, figure.most);
  }
  *figure.value = value;
}

void read_entry(const std::string& key, const Json& written, Hardware& chip) {
  if (key == "name" || key == "platform") {
    const std::string text = written.is_string() ? to_lower(written.get<std::string>()) : "";
    if (key == "platform" && !contains({"cpu", "cuda", "tpu", "xla"}, text))
      fail("platform must be cpu, cuda, tpu or xla");
    if (text.empty() ||
        text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") != std::string::npos)
      fail("name must be made of letters, digits and ._-");
    (key == "name" ? chip.name : chip.platform) = text;
    return;
  }
  if (key == "overlaps_sums") {
    chip.overlaps_sums = typed(key, "bool", written).get<bool>();
    return;
  }
  Strings known = {"name", "platform", "overlaps_sums"};
  for (const Figure& figure : figures_of(chip)) {
    if (figure.key == key) return read_figure(figure, written);
    known.emplace_back(figure.key);
  }
  const std::optional<std::string> match = closest_match(key, known);
  fail("a chip has no figure '{}'; {}", excerpt(key),
       match ? "did you mean " + *match + "?" : "they are " + join(known, ", "));
}

void fill_in(Hardware& chip) {
  const auto unless_given = [](double& figure, double other) {
    if (figure == 0) figure = other;
  };
  unless_given(chip.float32_teraflops, chip.matrix_teraflops);
  unless_given(chip.exact_teraflops, chip.float32_teraflops);
  unless_given(chip.die_gb_per_second, chip.link_gb_per_second);
  unless_given(chip.host_gb_per_second, chip.network_gb_per_second);
  unless_given(chip.host_memory_gib, kHuge);
}

}  // namespace

std::optional<xla::DeviceTraits> Hardware::traits() const {
  if (platform == "cpu") return std::nullopt;
  return xla::DeviceTraits{platform == "xla" ? "cpu" : platform, compute_capability};
}

std::string platform_name(const std::optional<xla::DeviceTraits>& devices) {
  if (!devices) return "cpu";
  return contains({"tpu", "cuda"}, devices->platform) ? devices->platform : "xla";
}

Hardware parse_hardware(std::string text, const std::string& name) {
  Hardware chip;
  Problems problems;
  std::set<std::string> given;
  for (const YamlEntry& entry : parse_yaml_mapping(std::move(text), name)) {
    const std::string key = to_lower(trim(entry.key));
    try {
      if (!given.insert(key).second) fail("{} is already set; remove one", excerpt(key));
      read_entry(key, entry.value, chip);
    } catch (const Error& error) {
      problems.add("{}:{}: {}", name, entry.line, error.what());
    }
  }
  for (const char* key :
       {"name", "platform", "memory_gib", "memory_gb_per_second", "matrix_teraflops",
        "vector_teraops", "link_gb_per_second", "network_gb_per_second"}) {
    if (!given.contains(key)) problems.add("{}: add a line for {}", name, key);
  }
  problems.raise_if_any("the description of the hardware is not valid");
  fill_in(chip);
  if (!given.contains("network_efficiency")) chip.efficiencies.network = chip.efficiencies.link;
  return chip;
}

std::string to_yaml(Hardware chip) {
  std::string text = fmt::format("name: {}\nplatform: {}\n{}", chip.name, chip.platform,
                                 chip.overlaps_sums ? "" : "overlaps_sums: false\n");
  Hardware blank;
  blank.efficiencies.network = chip.efficiencies.link;
  const std::vector<Figure> usual = figures_of(blank);
  for (size_t index = 0; const Figure& figure : figures_of(chip)) {
    if (*figure.value != *usual[index++].value)
      text += fmt::format("{}: {:.5g}\n", figure.key, *figure.value);
  }
  return text;
}

std::string local_hardware_path() { return join_path(xla::cache_directory(), "hardware.yml"); }

std::string chip_of_topology(const std::string& topology) {
  const std::optional<TableRow> row = builtin_topology(topology);
  if (!row) return "";
  return row->at("plugin") == "cuda" ? row->at("chip") : split(row->at("name"), '-')[0];
}

std::optional<Hardware> builtin_chip(const std::string& name) {
  const std::string file = "hardware/" + name + ".yml";
  const std::optional<std::string_view> text = builtin_file(file);
  if (!text) return std::nullopt;
  return parse_hardware(std::string(*text), "configs/" + file);
}

Hardware find_hardware(const std::string& topology, const std::string& file) {
  if (file.empty() && !topology.empty()) {
    if (std::optional<Hardware> chip = builtin_chip(chip_of_topology(topology))) return *chip;
    fail("Weft does not know the chips of {}; describe them with --hardware FILE",
         excerpt(topology));
  }
  const std::string path = file.empty() ? local_hardware_path() : expand_home(file);
  if (file.empty() && !is_file(path)) {
    fail(
        "no hardware is named: give a compile_topology such as v5p-256, or run `weft calibrate` to "
        "measure this machine");
  }
  return parse_hardware(read_file(path, kMaxConfigBytes), path);
}

}  // namespace weft::plan
