#include "weft/bench/launch.h"

#include <yaml-cpp/emitter.h>

#include <thread>

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/secrets.h"
#include "weft/base/stop_signal.h"
#include "weft/base/stopwatch.h"
#include "weft/config/key_table.h"
#include "weft/config/load.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"

namespace weft::bench {
namespace {

constexpr double kKubectlSeconds = 120;

// A pod's name adds to it, and must stay within 63 characters.
std::string jobset_name(const Launch& launch) {
  return "weft-" + to_hex(checksum(launch.run_folder()));
}

// Kubernetes would expand $(NAME).
std::string literal(const std::string& text) { return replace_all(text, "$", "$$"); }

// The image lacks the case's file, so its keys become arguments.
Json container_arguments(const Launch& launch) {
  Strings arguments = launch.arguments("train");
  if (!launch.own.config.empty()) {
    const Config config =
        load_config({.arguments = arguments,
                     .accelerators = launch.own.machines.value().devices * launch.own.slices,
                     .slices = launch.own.slices});
    const Config written = preview_config({.arguments = arguments});
    arguments.erase(arguments.begin());
    for (const Key& key : all_keys()) {
      const Origin& origin = config.origin(key.name);
      if (origin.layer != Layer::kFile || origin.is_boilerplate) continue;
      if (key.is_secret() && origin.is_changed)
        fail("{}: the manifest would show it; put HF_TOKEN in the jobset's env_secret",
             config.cite(key.name));
      if (has_secret(written.display(key.name)))
        fail("{}: the manifest would show the password in {}; remove it", origin.where, key.name);
      arguments.push_back(key.name + '=' + written.display(key.name));
    }
  }
  std::ranges::transform(arguments, arguments.begin(), literal);
  return arguments;
}

Json pod_of(const Launch& launch, const Machines& slice) {
  static const TextMap kAccelerators = {{"v4", "tpu-v4-podslice"},
                                        {"v5e", "tpu-v5-lite-podslice"},
                                        {"v5p", "tpu-v5p-slice"},
                                        {"v6e", "tpu-v6e-slice"},
                                        {"tpu7x", "tpu7x"}};
  const TextMap& settings = launch.recipe.jobset;
  Json container = {{"name", "weft"},
                    {"image", settings.at("image")},
                    {"command", Strings{"weft", "train"}},
                    {"args", container_arguments(launch)},
                    {"securityContext", {{"privileged", true}}},
                    {"resources", {{"limits", {{"google.com/tpu", slice.chips / slice.hosts}}}}}};
  container["volumeMounts"].push_back({{"name", "shared-memory"}, {"mountPath", "/dev/shm"}});
  for (const auto& [name, value] : launch.recipe.environment)
    container["env"].push_back({{"name", name}, {"value", literal(value)}});
  if (settings.contains("env_secret"))
    container["envFrom"][0]["secretRef"]["name"] = settings.at("env_secret");

  Json pod = {{"restartPolicy", "Never"},
              {"nodeSelector",
               {{"cloud.google.com/gke-tpu-accelerator", kAccelerators.at(slice.chip)},
                {"cloud.google.com/gke-tpu-topology", slice.torus}}}};
  for (const auto& [label, value] : launch.recipe.node_selector) {
    pod["nodeSelector"][label] =
        replace_all(replace_all(value, "{topology}", launch.own.topology), "{torus}", slice.torus);
  }
  // On its node's network, a pod signs in to Google as the node, whatever its service account.
  if (!settings.contains("host_network") || settings.at("host_network") == "true")
    pod.update({{"hostNetwork", true}, {"dnsPolicy", "ClusterFirstWithHostNet"}});
  pod["containers"].push_back(container);
  pod["tolerations"].push_back({{"key", "google.com/tpu"}, {"operator", "Exists"}});
  pod["volumes"].push_back({{"name", "shared-memory"}, {"emptyDir", {{"medium", "Memory"}}}});
  if (settings.contains("priority_class")) pod["priorityClassName"] = settings.at("priority_class");
  if (settings.contains("service_account"))
    pod["serviceAccountName"] = settings.at("service_account");
  return pod;
}

// Texts are quoted, so that none can be read as a number.
void emit(YAML::Emitter& out, const Json& value) {
  if (value.is_string()) {
    out << YAML::DoubleQuoted << value.get<std::string>();
  } else if (value.is_primitive()) {
    out << dump_json(value);
  } else {
    out << (value.is_object() ? YAML::BeginMap : YAML::BeginSeq);
    for (const auto& item : value.items()) {
      if (value.is_object()) out << item.key();
      emit(out, item.value());
    }
    out << (value.is_object() ? YAML::EndMap : YAML::EndSeq);
  }
}

Exit kubectl(const Launch& launch, const Strings& words, const std::string& log) {
  Command command = {{"kubectl"}};
  for (const Strings* more : {&launch.recipe.launcher_args, &words})
    command.words.insert(command.words.end(), more->begin(), more->end());
  return run_child(command, log, kKubectlSeconds, false);
}

// A passing fault of the cluster's API is no reason to give the run up. Kueue keeps a JobSet
// suspended until it is admitted, and only then does its time start, as that of its jobs does.
Exit await_end(const Launch& launch) {
  const std::string answer = launch.log("state");
  double asked_at = -1;
  double started_at = 0;
  bool is_queued = false;
  for (const Stopwatch clock;
       is_queued || clock.seconds() - started_at < launch.recipe.timeout_seconds;) {
    if (StopSignal::received() != 0) return {Exit::Kind::kInterrupted};
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    if (clock.seconds() - asked_at < std::min(15.0, clock.seconds() / 4)) continue;
    write_file(answer, "");
    const Exit exit = kubectl(launch,
                              {"get", "jobset", jobset_name(launch),
                               "--output=jsonpath={.spec.suspend} {.status.terminalState}"},
                              answer);
    asked_at = clock.seconds();
    const std::string state = end_of_log(answer);
    if (is_queued) started_at = asked_at;
    const bool was_queued = is_queued;
    is_queued = exit.is_success() && trim(state).ends_with("true") && asked_at < kMaxQueuedSeconds;
    if (is_queued && !was_queued) log_info("{} waits in its queue", launch.own.name);
    if (exit.is_success() && state.ends_with("Completed")) return {};
    if (exit.is_success() ? state.ends_with("Failed")
                          : state.find("(NotFound)") != std::string::npos)
      return {Exit::Kind::kExited, 1};
  }
  return {Exit::Kind::kTimedOut};
}

}  // namespace

std::string jobset_manifest(const Launch& launch) {
  constexpr int kKeptSeconds = 12 * 3600;
  const Machines& slice = launch.own.machines.value();
  Json job = {{"parallelism", slice.hosts},
              {"completions", slice.hosts},
              {"backoffLimit", 0},
              // So that the chips are freed even if the runner is gone.
              {"activeDeadlineSeconds", std::llround(launch.recipe.timeout_seconds)}};
  job["template"]["spec"] = pod_of(launch, slice);
  Json manifest = {{"apiVersion", "jobset.x-k8s.io/v1alpha2"}, {"kind", "JobSet"}};
  manifest["metadata"] = {
      {"name", jobset_name(launch)},
      {"annotations",
       {{"alpha.jobset.sigs.k8s.io/exclusive-topology", "cloud.google.com/gke-nodepool"},
        {"weft/case", launch.own.name}}}};
  if (launch.recipe.jobset.contains("queue"))
    manifest["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = launch.recipe.jobset.at("queue");
  manifest["spec"] = {{"ttlSecondsAfterFinished", kKeptSeconds},
                      {"failurePolicy", {{"maxRestarts", 0}}}};
  manifest["spec"]["replicatedJobs"].push_back(
      {{"name", "slice-job"}, {"replicas", launch.own.slices}, {"template", {{"spec", job}}}});
  YAML::Emitter out;
  emit(out, manifest);
  return std::string(out.c_str()) + '\n';
}

Exit run_jobset(const Launch& launch) {
  const std::string name = jobset_name(launch);
  const std::string log = launch.log("train");
  const std::string file = join_path(launch.logs, launch.own.name + ".jobset.yml");
  const Strings removal = {"delete", "jobset", name, "--ignore-not-found"};
  write_file(file, jobset_manifest(launch));
  // A runner that was killed may have left it running.
  Exit exit = kubectl(launch, removal, log);
  if (!exit.is_success()) return exit;
  remove_tree(launch.run_folder());
  exit = kubectl(launch, {"apply", "--filename=" + file}, log);
  if (exit.is_success()) {
    exit = await_end(launch);
    kubectl(launch, {"logs", "--selector=jobset.sigs.k8s.io/jobset-name=" + name, "--tail=200"},
            log);
  }
  if (!kubectl(launch, removal, launch.log("state")).is_success())
    log_warning("the JobSet {} may still hold its chips; delete it with kubectl", name);
  return exit;
}

}  // namespace weft::bench
