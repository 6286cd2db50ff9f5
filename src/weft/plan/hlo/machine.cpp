#include "weft/plan/hlo/dump.h"

#include "weft/config/builtin.h"
#include "weft/io/paths.h"
#include "weft/plan/calibration/host_costs.h"
#include "weft/plan/hlo/collectives.h"
#include "weft/plan/hlo/cpu_costs.h"
#include "weft/plan/hlo/dump_files.h"
#include "weft/plan/hlo/fields.h"

namespace weft::plan::hlo {
namespace {

// By what only that platform's compiler writes.
std::string platform_shown_by(const Instruction& instruction) {
  const std::string_view config = instruction.attribute("backend_config");
  const std::string_view target = instruction.target();
  if (instruction.shape.first_array().is_tiled || target == "tpu_custom_call") return "tpu";
  if (target.starts_with("__cu") || mentions(config, "__triton") ||
      mentions(config, "operation_queue_id") ||
      mentions(instruction.attribute("metadata"), "scheduling_name="))
    return "cuda";
  if (target.starts_with("__onednn") || mentions(config, "outer_dimension_partitions") ||
      mentions(config, "nn_fusion"))
    return "xla";
  return "";
}

std::string words_for(const std::string& platform) {
  if (platform == "cpu") return "Weft's own CPU back end";
  return platform == "tpu" ? "TPUs" : platform == "cuda" ? "GPUs" : "XLA's CPU back end";
}

// The built-in GPU that a dump names. A capability alone stands for the first that has it.
std::string chip_named_by(const Origin& origin, Assumptions& assumptions) {
  const Strings words = split(replace_all(to_lower(origin.gpu), "-", " "), ' ');
  for (const TableRow& card : builtin_table("cards.tsv")) {
    const bool is_named = contains(words, card.at("name"));
    if (!is_named && !(origin.gpu.empty() &&
                       origin.architecture.starts_with("sm_" + card.at("capability") + ".0")))
      continue;
    if (origin.gpu != card.at("description")) {
      assumptions.insert(fmt::format(
          "It was compiled for {}, and is priced for the {}; compile_topology or --hardware names "
          "another.",
          excerpt(is_named ? origin.gpu : origin.architecture), card.at("description")));
    }
    return card.at("name");
  }
  const std::string& known = origin.gpu.empty() ? origin.architecture : origin.gpu;
  if (known.empty())
    fail("it does not say which GPU it is for; add one, such as compile_topology=h100-{}",
         origin.devices);
  fail("it was compiled for {}, which Weft does not know; describe that with --hardware FILE",
       excerpt(known));
}

Hardware hardware_for(const Origin& origin, const MachineKeys& keys, Assumptions& assumptions) {
  if (!keys.hardware_file.empty()) return keys.find(keys.topology, keys.hardware_file);
  if (!keys.topology.empty()) {
    Hardware named = keys.find(keys.topology, "");
    const Sizes capability = integers_in(origin.architecture);
    if (named.platform == "cuda" && !capability.empty() &&
        capability[0] != static_cast<int64_t>(named.compute_capability)) {
      fail("it was compiled for {}, which compile_topology={} is not; compile it for those GPUs",
           excerpt(origin.architecture), keys.topology);
    }
    return named;
  }
  if (origin.platform == "cuda") return keys.find(chip_named_by(origin, assumptions) + "-1", "");
  if (origin.platform == "xla") {
    if (!is_file(local_hardware_path()))
      fail(
          "it was compiled for a CPU; run `weft calibrate` to measure this one, or give "
          "--hardware");
    return keys.find("", "");
  }
  fail(
      "it does not say which {} it is for; name the {} devices with compile_topology, such as "
      "v5e-256, and compile_topology_num_slices, or describe them with --hardware FILE",
      origin.platform == "tpu" ? "TPU" : "chip", origin.devices);
}

int64_t slices_for(const Origin& origin, const MachineKeys& keys, const Hardware& hardware) {
  int64_t slices = keys.slices.value_or(1);
  if (!keys.topology.empty()) {
    const std::optional<TableRow> row = builtin_topology(keys.topology);
    const std::optional<int64_t> in_slice =
        row ? std::stoll(row->at("devices_per_slice"))
            : devices_of_own_topology(keys.topology, hardware.name);
    if (!in_slice) {
      fail("compile_topology={} is not built in, nor {}-{}", excerpt(keys.topology), hardware.name,
           origin.devices);
    }
    if (!keys.slices && origin.has_slices)
      slices = std::max<int64_t>(1, origin.devices / *in_slice);
    if (slices > origin.devices || slices * *in_slice != origin.devices) {
      fail(
          "it was compiled for {} devices, but compile_topology={} with "
          "compile_topology_num_slices={} has {} in each slice",
          origin.devices, keys.topology, slices, *in_slice);
    }
  }
  if (origin.devices % slices != 0)
    fail("its {} devices do not divide into compile_topology_num_slices={}", origin.devices,
         slices);
  if (origin.has_slices && slices == 1) {
    fail(
        "it sends data between slices; give one slice as compile_topology, and their number as "
        "compile_topology_num_slices");
  }
  return slices;
}

}  // namespace

Origin origin_of(const Module& module, const std::string& path) {
  Origin origin = {.gpu = gpu_description(path), .devices = module.devices()};
  const std::string name = base_name(path);
  if (const size_t end = name.find("_gpu_after_opt"); end != std::string::npos) {
    const size_t start = std::min(name.rfind(".sm_", end), name.rfind(".gfx", end));
    if (start != std::string::npos) origin.architecture = name.substr(start + 1, end - start - 1);
  }
  if (mentions(name, "gpu_after_opt") || !origin.gpu.empty()) origin.platform = "cuda";
  if (mentions(name, "cpu_after_opt")) origin.platform = "xla";
  for (const Instruction* instruction : module.instructions) {
    if (origin.platform.empty()) origin.platform = platform_shown_by(*instruction);
    origin.has_slices |= instruction->opcode == "send" && crosses_slices(*instruction);
  }
  origin.has_matmul_library = origin.platform == "xla" && has_matmul_library(module);
  return origin;
}

Machine find_machine(const Origin& origin, const MachineKeys& keys, Assumptions& assumptions) {
  Machine machine = {hardware_for(origin, keys, assumptions), keys.topology};
  Hardware& hardware = machine.hardware;
  if (origin.platform == "xla") {
    if (hardware.platform == "cpu" && hardware.cores == 0) {
      assumptions.insert(
          "Page faults and strided reads are priced at typical costs; run `weft calibrate` again "
          "to measure this machine's.");
    }
    hardware = under_xla(hardware, origin.has_matmul_library);
  }
  if (hardware.platform == "cpu" ||
      (!origin.platform.empty() && hardware.platform != origin.platform)) {
    fail(
        "it was compiled for {}, and the hardware {} is for {}; name another with "
        "compile_topology or --hardware FILE",
        origin.platform.empty() ? "XLA" : words_for(origin.platform), hardware.name,
        words_for(hardware.platform));
  }
  machine.slices = slices_for(origin, keys, hardware);
  if (machine.topology.empty() && hardware.platform != "xla")
    machine.topology = fmt::format("{}-{}", hardware.name, origin.devices / machine.slices);
  return machine;
}

}  // namespace weft::plan::hlo
