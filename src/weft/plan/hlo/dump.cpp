#include "weft/plan/hlo/dump.h"

#include "weft/base/log.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"
#include "weft/plan/accuracy.h"
#include "weft/plan/hlo/cpu_costs.h"
#include "weft/plan/hlo/dump_files.h"
#include "weft/plan/hlo/dump_report.h"
#include "weft/plan/hlo/fields.h"
#include "weft/plan/hlo/groups.h"
#include "weft/plan/hlo/schedule.h"
#include "weft/plan/memory.h"
#include "weft/plan/run_file.h"

namespace weft::plan::hlo {
namespace {

void require_optimized(const Module& module, const std::string& path, Assumptions& assumptions) {
  if (value_of(module.attributes, "is_scheduled") == "true") return;
  const std::string name = base_name(path);
  const bool is_fused = std::ranges::count(module.instructions, "fusion", &Instruction::opcode) > 0;
  if (!mentions(name, "after_optimizations") && (!is_fused || name.starts_with("module_"))) {
    fail(
        "XLA has yet to optimize this HLO (it lacks is_scheduled=true); name the file that ends in "
        "after_optimizations.txt, or save lower().compile().as_text() from JAX");
  }
  assumptions.insert("The module has no schedule, so it is taken to run in the order of its text.");
}

// A training step has more matmuls than its evaluation or the making of its weights.
std::string busiest_module(const Strings& candidates) {
  constexpr size_t kMostCompared = 16;
  if (candidates.size() == 1) return candidates[0];
  std::string busiest;
  double most = -1;
  for (size_t i = 0; i < std::min(candidates.size(), kMostCompared); ++i) {
    const std::string text = read_module_text(candidates[i]);
    Assumptions unused;
    const double flops =
        with_context([&] { return matmul_flops(workload_of(parse_module(text), {}, unused)); },
                     "{}", candidates[i]);
    if (flops > most) std::tie(most, busiest) = std::tie(flops, candidates[i]);
  }
  log_info("of the dump's modules, {} has the most matmul FLOPs; name a file to choose another",
           base_name(busiest));
  return busiest;
}

bool is_unknown_loop(const Task& task) {
  return task.activity == Activity::kLoop && !task.unpriced.empty();
}

PlacedRun read_workload(const std::string& directory, const MachineKeys& keys) {
  Run run = read_run(directory);
  if ((!keys.topology.empty() && keys.topology != run.topology) ||
      keys.slices.value_or(run.slices) != run.slices) {
    fail(
        "{} was compiled for compile_topology={} with compile_topology_num_slices={}, and a "
        "dump's program cannot be changed",
        directory, excerpt(run.topology), run.slices);
  }
  Hardware hardware = keys.find(run.topology, keys.hardware_file);
  if (hardware.platform != run.platform) {
    fail(
        "{} was compiled for the platform {}, and the hardware {} is {}; name another with "
        "--hardware FILE",
        directory, excerpt(run.platform), hardware.name, hardware.platform);
  }
  return {std::move(run), std::move(hardware)};
}

std::string folder_of(const std::string& path) {
  const std::string parent = parent_of(path);
  return parent.empty() ? "." : parent;
}

std::optional<Run> workload_beside(const std::string& module_path) {
  const std::string directory = folder_of(module_path);
  if (!mentions(base_name(module_path), ".jit_train_step.") ||
      !is_file(join_path(directory, kRunFile)))
    return std::nullopt;
  return read_run(directory);
}

// From mesh['fsdp'=2,'expert'=4].
void add_mesh_traits(std::string_view groups, std::set<std::string>& traits) {
  if (!groups.starts_with("mesh[")) return;
  const std::string mesh = replace_all(between(groups, '[', ']'), "'", "");
  for (const auto& [trait, axes] : traits_by_axes()) {
    for (const std::string& axis : axes) {
      if (number_field(mesh, axis) > 1) traits.insert(trait);
    }
  }
}

// Those of accuracy.h that the timeline cannot see. Kinds of parallelism show only if the groups
// name the axes of a mesh as MaxText does.
std::set<std::string> traits_seen(const Module& module, const Workload& workload) {
  std::set<std::string> traits;
  for (const Instruction* instruction : module.instructions) {
    add_mesh_traits(instruction->attribute("replica_groups"), traits);
    if (instruction->opcode == "ragged-all-to-all") traits.insert(kExpertParallel);
    // The GPU's compiler writes it out as a plain matmul.
    if (mentions(instruction->op_name(), "ragged_dot")) traits.insert(kExperts);
  }
  const auto is_grouped = [](const Task& task) {
    return std::ranges::any_of(task.products, &Matmul::is_grouped);
  };
  if (any_task(workload, is_grouped)) traits.insert(kExperts);
  return traits;
}

}  // namespace

bool is_dump(const std::string& path) {
  const std::string name = base_name(path);
  if (is_directory(path) || name == kRunFile) return true;
  const std::string extension = name.substr(std::min(name.rfind('.'), name.size()));
  if (is_one_of(extension, {".yml", ".yaml"})) return false;
  if (is_one_of(extension, {".hlo", ".mlir", ".pb", ".pbtxt"}) || name.starts_with("module_"))
    return true;
  if (!is_file(path)) return false;
  constexpr int64_t kHead = 4096;
  const File file = File::open(path);
  const std::string head = file.read_at(0, std::min(kHead, file.size()));
  // A save that failed leaves an empty file, which must not pass for the default configuration.
  return trim(head).empty() || mentions(head, "HloModule") || mentions(head, "func.func");
}

PlacedRun read_dump(const std::string& path, const MachineKeys& keys) {
  if (!is_directory(path)) {
    if (base_name(path) == kRunFile) return read_workload(folder_of(path), keys);
    return read_module(read_module_text(path), path, keys, workload_beside(path));
  }
  for (const std::string& directory : {path, join_path(path, "xla_dump")}) {
    const Strings candidates = step_candidates(directory);
    const bool has_workload = is_file(join_path(directory, kRunFile));
    if (candidates.empty() && !has_workload) continue;
    const std::string module = candidates.empty() ? "" : busiest_module(candidates);
    std::optional<Run> known = module.empty() ? std::nullopt : workload_beside(module);
    // No TPU dump of Weft's own has been read, so its workload file is the safer.
    if (has_workload && (!known || known->platform == "tpu" || known->platform == "cpu")) {
      if (!module.empty()) log_info("this is from {}; name an HLO file to choose that", kRunFile);
      return read_workload(directory, keys);
    }
    PlacedRun placed = read_module(read_module_text(module), module, keys, std::move(known));
    if (!has_workload || !any_task(placed.run.workload, is_unknown_loop)) return placed;
    log_info("the HLO does not say how long all its loops run, so this is from {}", kRunFile);
    return read_workload(directory, keys);
  }
  const std::string inner = join_path(path, "xla_dump");
  explain_missing_module(is_directory(inner) ? inner : path);
}

PlacedRun read_module(std::string_view text, const std::string& path, MachineKeys keys,
                      std::optional<Run> known) {
  const auto read = [&] {
    const Module module = parse_module(text);
    Assumptions assumptions;
    require_optimized(module, path, assumptions);
    const Origin origin = origin_of(module, path);
    if (known && (known->devices() != origin.devices || module.partitions > 1 ||
                  (!origin.platform.empty() && known->platform != origin.platform))) {
      fail("the {} beside it is of another run; name that file, or move one of them", kRunFile);
    }
    if (known && keys.topology.empty()) {
      keys.topology = known->topology;
      if (!keys.slices) keys.slices = known->slices;
    }
    Machine machine = find_machine(origin, keys, assumptions);
    Run run = known ? std::move(*known) : Run();
    if (run.slices != machine.slices) run.slice_mesh.clear();
    run.topology = machine.topology;
    run.platform = machine.hardware.platform;
    run.slices = machine.slices;
    run.sharers = run.topology.empty() ? origin.devices : 1;
    const Placement placement = {run.platform, run.slices, machine.hardware.cores > 0};
    const Workload graph = std::exchange(run.workload, workload_of(module, placement, assumptions));
    if (count_tasks(run.workload) == 0) fail("the module computes nothing");
    place_collectives(run, origin.devices / run.slices, graph);
    for (const std::string& trait : traits_seen(module, run.workload)) {
      if (!contains(run.traits, trait)) run.traits.push_back(trait);
    }
    if (!known) run.model = module.name;
    const int64_t alive = peak_memory(run.workload).on_device();
    int64_t device_bytes = assigned_bytes(path, run.platform == "tpu");
    if (device_bytes > 0 && device_bytes < alive / 2) {
      assumptions.insert(
          "The compiler's figure for the memory is under half of the live arrays', so its file is "
          "taken to be cut short.");
      device_bytes = 0;
    }
    run.dump = {path, {assumptions.begin(), assumptions.end()}, device_bytes};
    if (placement.is_measured_cpu) {
      const int64_t held = device_bytes > 0 ? device_bytes : alive;
      run.workload[0].tasks.push_back(page_faults_of(module, static_cast<double>(held)));
    }
    return PlacedRun{std::move(run), std::move(machine.hardware)};
  };
  return with_context(read, "{}", path);
}

}  // namespace weft::plan::hlo
