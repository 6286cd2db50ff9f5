#include "weft/plan/run_file.h"

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/plan/accuracy.h"

namespace weft {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceGroup::Digit, size, stride)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceGroup, digits)

}  // namespace weft

namespace weft::plan {

NLOHMANN_JSON_SERIALIZE_ENUM(Activity, {{Activity::kVector, "vector"},
                                        {Activity::kMatrix, "matrix"},
                                        {Activity::kAttention, "attention"},
                                        {Activity::kLoop, "loop"},
                                        {Activity::kAllReduce, "all_reduce"},
                                        {Activity::kAllGather, "all_gather"},
                                        {Activity::kReduceScatter, "reduce_scatter"},
                                        {Activity::kAllToAll, "all_to_all"},
                                        {Activity::kPermute, "permute"},
                                        {Activity::kToHost, "to_host"},
                                        {Activity::kFromHost, "from_host"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Arithmetic, {{Arithmetic::kBFloat16, "bfloat16"},
                                          {Arithmetic::kFloat32, "float32"},
                                          {Arithmetic::kExact, "exact"},
                                          {Arithmetic::kInt8, "int8"},
                                          {Arithmetic::kFloat8, "float8"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Use, {{Use::kWorking, "working"},
                                   {Use::kWeights, "weights"},
                                   {Use::kOptimizer, "optimizer"},
                                   {Use::kGradients, "gradients"},
                                   {Use::kActivations, "activations"},
                                   {Use::kCommunication, "exchanged"},
                                   {Use::kHost, "host"}})
// Version 1 lacks some of these fields.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Matmul, count, rows, columns, depth, arithmetic,
                                                is_grouped)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Value, bytes, use, lasts)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Task, activity, name, reads, writes, overwrites,
                                                scratch_bytes, bytes, vector_operations,
                                                indexed_rows, products, group, is_pipelined, body,
                                                steps, idle_steps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Body, values, tasks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Run, name, output_directory, model, topology,
                                                platform, slices, slice_mesh, sharers, mesh,
                                                remat_policy, memory_limit, parameters, tokens,
                                                flops, workload, traits)

namespace {

constexpr const char* kFormat = "weft-workload";
constexpr int kVersion = 2;

bool is_sound(const Task& task, const Body& body, int index, const Workload& workload) {
  const auto is_value = [&](int value) { return value >= 0 && value < std::ssize(body.values); };
  const auto is_digit = [](const DeviceGroup::Digit& digit) {
    return digit.size > 0 && digit.stride > 0;
  };
  return std::ranges::all_of(task.reads, is_value) && std::ranges::all_of(task.writes, is_value) &&
         std::ranges::all_of(task.group.digits, is_digit) &&
         (task.activity != Activity::kLoop ||
          (task.body > index && task.body < std::ssize(workload) && task.steps >= 0));
}

bool is_sound(const Run& run) {
  constexpr double kMaxDevices = 1 << 20;
  constexpr size_t kMaxBodies = 4096;
  double devices = 1;
  for (const int64_t size : run.slice_mesh) devices *= size > 0 ? static_cast<double>(size) : 0;
  if (devices == 0 || devices > kMaxDevices || run.slices < 1 || run.sharers < 1 ||
      run.workload.empty() || run.workload.size() > kMaxBodies)
    return false;
  for (int index = 0; index < std::ssize(run.workload); ++index) {
    for (const Task& task : run.workload[index].tasks) {
      if (!is_sound(task, run.workload[index], index, run.workload)) return false;
    }
  }
  return true;
}

}  // namespace

void write_run(const Run& run, const std::string& directory) {
  const Json fields = run;
  make_directories(directory);
  replace_file(join_path(directory, kRunFile),
               dump_json({{"format", kFormat},
                          {"version", kVersion},
                          {"run", fields},
                          {"checksum", to_hex(checksum(dump_json(fields)))}}) +
                   '\n');
}

Run read_run(const std::string& directory) {
  std::string path = join_path(directory, kRunFile);
  if (!is_file(path)) path = join_path(join_path(directory, "xla_dump"), kRunFile);
  if (!is_file(path))
    fail("{} has no {}; `weft compile dump_hlo=true` writes one", directory, kRunFile);
  const Json file = read_json(path);
  try {
    if (file.at("format") == kFormat && file.at("version") > kVersion)
      fail("{} is of version {}; use a newer Weft", path, excerpt(dump_json(file.at("version"))));
    if (file.at("checksum") == to_hex(checksum(dump_json(file.at("run"))))) {
      if (Run run = file.at("run").get<Run>(); is_sound(run)) {
        if (file.at("version") == 1) run.traits = {kFirstWorkloadFormat};
        return run;
      }
    }
  } catch (const Json::exception&) {
    // Reported below.
  }
  fail("{} is damaged; run `weft compile` again", path);
}

}  // namespace weft::plan
