#include "weft/bench/recipe.h"

#include "support/bench_run.h"
#include "support/errors.h"
#include "weft/io/yaml.h"

namespace weft::testing {
namespace {

using Recipes = BenchRun;

TEST_F(Recipes, ExpandTheMatrixAndLayerItsKeys) {
  const bench::Recipe read = bench::read_recipe(dir_.write("a b.yml", R"(
Stages: Simulate
keys: {steps: 1, head_dim: 8, mlp_activations: [silu, linear], profiler: }
topologies: [V5E-16, v4-8]
slices: [1, 2]
models:
  - llama2-7b
  - {name: own, topologies: h100-8, slices: 4, keys: {steps: 2, vocab_size: 9}}
overrides: {a: {vocab_size: 10}, b: }
quarantined: ["*v4-8-b"]
)"),
                                                {"head_dim=16", "concurrency=3"});
  EXPECT_EQ(read.name, "a_b");
  EXPECT_EQ(read.concurrency, 3);
  ASSERT_EQ(read.cases.size(), 10);
  EXPECT_EQ(read.cases[2].name, "llama2-7b-2xv5e-16-a");
  EXPECT_EQ(read.cases[2].keys.at("model_name"), "llama2-7b");
  EXPECT_EQ(std::ranges::count(read.cases, true, &bench::Case::is_quarantined), 2);
  EXPECT_EQ(read.cases[8].name, "own-4xh100-8-a");
  EXPECT_EQ(read.cases[8].keys, (bench::TextMap{{"steps", "2"},
                                                {"head_dim", "16"},
                                                {"vocab_size", "10"},
                                                {"profiler", ""},
                                                {"mlp_activations", R"(["silu","linear"])"}}));
}

TEST_F(Recipes, NameEachFaultAndItsLine) {
  for (const auto& [text, reason] : std::map<std::string, std::string>{
           {"\nslice: 2", "r.yml:2: 'slice' is unknown; did you mean slices?"},
           {"# Nothing\n", "is empty"},
           {"keys: {stepz: 1}", "steps"},
           {"keys: {run_name: x}", "is set for each case"},
           {"keys: {hf_access_token: hf_secret}", "set HF_TOKEN"},
           {"env: {HF_TOKEN: hf_secret}", "would be saved"},
           {"env: {PGPASSWORD: hf_secret}", "would be saved"},
           {"keys: {prompt: 'https://me:hf_secret@a'}", "process list"},
           {"launcher_args: [-x, 'https_proxy=me:hf_secret@a']", "process list"},
           {"launcher_args: ['--export=ALL,HF_TOKEN=hf_secret']", "process list"},
           {"launcher: jobset\ntopologies: v5e-16\nenv: {A: 'http://me:hf_secret@a'}",
            "env_secret"},
           {"stages: [simulate, compile]", "r.yml:1: stages: "},
           {"models: [{name: ../up}]", "cannot be a name"},
           {"models: [llama2-7b, llama2-7b]", "two cases"},
           {"models: []", "at least one"},
           {"topologies: v5e-3", "neither a compile_topology"},
           {"slices: 2", "need topologies"},
           {"timeout_seconds: 0", "from 1 to"},
           {"config: absent.yml", "there is no file"},
           {"launcher: jobset\ntopologies: v5e-16", "image"},
           {"bq_enable: true\nbq_db_project: p\nbq_db_dataset: a`b", "bq_db_dataset is 'a`b'"}}) {
    const std::string path = dir_.write("r.yml", text);
    const std::string error = error_of([&] { bench::read_recipe(path); });
    EXPECT_THAT(error, HasSubstr(reason));
    EXPECT_THAT(error, Not(HasSubstr("hf_secret")));
  }
}

TEST_F(Recipes, ADryRunPrintsEachLaunchersCommandAndWritesNothing) {
  const auto shown = [&](const std::string& lines) {
    return bench(recipe(lines) + " --dry-run prompt=it's;").out;
  };
  EXPECT_THAT(
      shown("topologies: cpu-2\nslices: 2\nenv: {A: b c}"),
      mentions("# default-2xcpu-2\nA='b c' /", " cpu_device_count=4 ", R"( 'prompt=it'\''s;' )"));
  EXPECT_THAT(shown("topologies: h100-16\nlauncher: mpirun\nenv: {A: b}"),
              HasSubstr("mpirun -n 2 --bind-to none --map-by ppr:1:node -x A /"));
  EXPECT_FALSE(path_exists(dir_.path("out")));
}

// By srun's source, --exclusive with --ntasks leaves each task one core.
TEST_F(Recipes, SlurmIsAskedForWholeNodesAndTheirCards) {
  const auto options = [&](const std::string& lines, const std::string& job = "") {
    const std::string out =
        bench(recipe("launcher: slurm\n" + lines) + " --dry-run", {"SLURM_JOB_ID=" + job}).out;
    const size_t start = out.find(' ', out.find("--job-name=")) + 1;
    return out.substr(start, out.find(" /", start) - start);
  };
  EXPECT_EQ(options("topologies: v5p-64\nslices: 2\nlauncher_args: [--partition=tpu]"),
            "--nodes=16 --exclusive --partition=tpu");
  EXPECT_EQ(options("topologies: h100-16"), "--nodes=2 --exclusive --gpus-per-node=8");
  EXPECT_EQ(options("topologies: h100-2", "7"), "--ntasks=1 --nodes=1 --gpus-per-node=2");
  EXPECT_EQ(options("topologies: h100-8\nlauncher_args: [--gres=gpu:8]"),
            "--nodes=1 --exclusive --gres=gpu:8");
  EXPECT_EQ(options("topologies: cpu-4"), "--nodes=4 --exclusive");
  EXPECT_EQ(options("topologies: cpu-4\nlauncher_args: [-c, 8]"), "--ntasks=4 --exclusive -c 8");
}

TEST_F(Recipes, AJobSetTakesANodeSelectorAndMayLeaveTheNodesNetwork) {
  const Outcome outcome = bench(recipe(R"(launcher: jobset
topologies: tpu7x-16
base_output_directory: gs://bucket/runs
jobset:
  image: weft
  service_account: trainer
  host_network: false
  node_selector:
    cloud.google.com/placement-policy-name: "{topology}-{torus}-placement-policy")") +
                                " --dry-run");
  // The name that xpk gives the policy of such a node pool.
  EXPECT_THAT(outcome.out, mentions("placement-policy-name: \"tpu7x-16-2x2x2-placement-policy\"",
                                    "gke-tpu-accelerator", "serviceAccountName"))
      << outcome.err;
  EXPECT_THAT(outcome.out, Not(HasSubstr("hostNetwork")));
}

TEST_F(Recipes, AJobSetHasAJobForEachSliceAndAPodForEachHost) {
  const Outcome outcome = bench(recipe(R"(launcher: jobset
topologies: v5e-16
slices: 2
base_output_directory: gs://bucket/runs
jobset: {image: registry.example/weft:1, queue: nightly}
env: {LEVEL: "1"})") + " --dry-run prompt=$(HOME)");
  Json manifest;
  for (const YamlEntry& entry : parse_yaml_mapping(outcome.out, "manifest"))
    manifest[entry.key] = entry.value;
  ASSERT_EQ(manifest["kind"], "JobSet") << outcome.err;
  const Json& slices = manifest["spec"]["replicatedJobs"][0];
  EXPECT_EQ(slices["replicas"], "2");
  EXPECT_EQ(slices["template"]["spec"]["parallelism"], "4");
  const Json& pod = slices["template"]["spec"]["template"]["spec"];
  EXPECT_EQ(pod["nodeSelector"],
            (Json{{"cloud.google.com/gke-tpu-accelerator", "tpu-v5-lite-podslice"},
                  {"cloud.google.com/gke-tpu-topology", "4x4"}}));
  EXPECT_EQ(pod["containers"][0]["resources"]["limits"]["google.com/tpu"], "4");
  const Strings arguments = pod["containers"][0]["args"];
  EXPECT_THAT(arguments, ::testing::IsSupersetOf(
                             {"steps=20", "base_emb_dim=32", "prompt=$$(HOME)", "hardware=tpu"}));
  EXPECT_FALSE(contains(arguments, "steps=10"));
  EXPECT_THAT(outcome.out, mentions("value: \"1\"", "replicas: 2\n", "hostNetwork: true"));
}

}  // namespace
}  // namespace weft::testing
