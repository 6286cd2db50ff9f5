// The run's name and folders, and its data sources.
#include <array>
#include <ctime>

#include "weft/config/data_keys.h"
#include "weft/config/fine_tuning.h"
#include "weft/config/rules.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

std::string default_run_name(const Config& config, const ConfigSources& sources) {
  constexpr std::string_view kJobSet = "JOBSET_NAME=";
  for (const std::string& variable : sources.environment) {
    if (variable.starts_with(kJobSet) && variable != kJobSet)
      return variable.substr(kJobSet.size());
  }

  std::tm local = {};
  std::array<char, 32> stamp = {};
  std::strftime(stamp.data(), stamp.size(), "%Y-%m-%d-%H-%M-%S", localtime_r(&sources.now, &local));
  return config.text("model_name") + '_' + stamp.data() + sources.name_suffix;
}

void derive_dumps(Config& config, const std::string& run_directory) {
  if (!config.flag("dump_hlo")) return;
  const std::string& directory = config.text("dump_hlo_gcs_dir");
  config.derive("dump_hlo_gcs_dir", directory.empty() ? join_path(run_directory, "xla_dump")
                                                      : join_path(directory, ""));
  if (!config.text("dump_hlo_xla_flags").empty()) return;
  const std::string& module = config.text("dump_hlo_local_module_name");
  config.derive("dump_hlo_xla_flags",
                fmt::format("--xla_dump_to={} --xla_dump_large_constants{}",
                            config.text("dump_hlo_local_dir"),
                            module.empty() ? "" : " --xla_dump_hlo_module_re=" + module));
}

void derive_tokenizer(Config& config, const std::string& config_directory) {
  const std::string path = config.text("tokenizer_path");
  const std::string beside = join_path(config_directory, path);
  if (!path.empty() && !is_remote(path) && !path_exists(path) && !config_directory.empty() &&
      path_exists(beside))
    config.derive("tokenizer_path", beside);
  if (config.is_set("tokenizer_type")) return;
  if (to_lower(path).ends_with(".tiktoken")) config.derive("tokenizer_type", "tiktoken");
  if (to_lower(path).ends_with(".json")) config.derive("tokenizer_type", "huggingface");
}

}  // namespace

void derive_run(DraftConfig& config, const ConfigSources& sources) {
  for (const char* key : {"base_output_directory", "metrics_file", "tokenizer_path",
                          "grain_train_files", "grain_eval_files", "load_parameters_path",
                          "load_full_state_path", "local_checkpoint_directory"}) {
    config.derive(key, expand_home(config.text(key)));
  }
  if (config.text("run_name").empty()) config.derive("run_name", default_run_name(config, sources));
  const std::string directory =
      join_path(config.text("base_output_directory"), config.text("run_name"));
  config.derive("checkpoint_dir", join_path(directory, "checkpoints/"));
  config.derive("metrics_dir", join_path(directory, "metrics/"));
  const std::string events = expand_home(config.text("tensorboard_dir"));
  config.derive("tensorboard_dir",
                events.empty() ? join_path(directory, "tensorboard/") : join_path(events, ""));
  derive_dumps(config, directory);
  config.require(
      config.text("load_parameters_path").empty() || config.text("load_full_state_path").empty(),
      {"load_parameters_path", "load_full_state_path"}, "set at most one of them");
}

void derive_sources(DraftConfig& config, const std::string& config_directory) {
  derive_dataset_type(config);
  derive_tokenizer(config, config_directory);
  if (config.text("dataset_type") == "c4_mlperf") {
    for (const char* key : {"add_bos", "add_eos"}) {
      if (!config.is_set(key)) config.derive(key, false);
      config.require(!config.flag(key) || config.value("use_stream_chunking") != true,
                     {key, "use_stream_chunking"}, "that stream has only its own EOS; remove one");
    }
  }
  // MaxText drops all but the first row of a long document, which can be most of a corpus.
  if (!config.is_set("use_truncation") &&
      config.origin("use_truncation").layer != Layer::kCheckpoint && !reads_examples(config) &&
      config.text("dataset_type") != "synthetic")
    config.derive("use_truncation", false);
  // MaxText cuts Megatron's files into full rows.
  if (config.text("grain_file_type").starts_with("mmap") && !config.is_set("grain_packing_type")) {
    config.derive("grain_packing_type", "concat_then_split");
    if (!config.is_set("use_truncation")) config.derive("use_truncation", false);
  }
  const bool has_streams =
      config.text("dataset_type") == "c4_mlperf" ||
      (config.flag("packing") && config.text("grain_packing_type") == "concat_then_split");
  if (!config.flag("reset_attention_mask") && !has_streams)
    config.warn(
        "reset_attention_mask=false has no effect without grain_packing_type=concat_then_split");
}

}  // namespace weft
