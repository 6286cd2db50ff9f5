#pragma once

#include <optional>
#include <string>

#include "weft/bench/listing.h"
#include "weft/config/load.h"
#include "weft/job/job_spec.h"

// Each command takes `[file.yml] key=value ...` and returns the exit status.
namespace weft {

struct ConfigFlags {
  bool json = false;
  bool keys = false;
  std::string explain;
  std::string job;
};

struct DataFlags {
  bool is_eval = false;
  int64_t shown_rows = 3;
  int64_t counted_rows = 1000;
  bool json = false;
  std::string output;
  bool force = false;
};

struct ConvertFlags {
  std::string source;
  std::string destination;
  std::string format;
  std::string dtype;
  std::string quantize;
  std::optional<int64_t> calibration_tokens;
};

struct FinetuneFlags {
  std::string model;
  std::string data;
  std::string output;
  bool is_verbose = false;
};

struct DecodeFlags {
  std::string input;
  std::string output;
  std::optional<int64_t> max_tokens;
  std::optional<std::string> schema;
  Strings choices;
};

struct EvalFlags {
  std::string data;
  std::optional<int64_t> answers;
  bool is_training_data = false;
  int64_t rows = 0;
  bool json = false;
};

struct ServeFlags {
  std::string host = "127.0.0.1";
  int port = 8000;
  std::string api_key;
  std::string name;
  // Each of these is NAME=PATH, or a path.
  Strings adapters;
  Strings lora_modules;
  int64_t queue = 64;
  Strings allowed_hosts;
  Strings allowed_origins;
  int client_timeout = 60;
};

struct SimulateFlags {
  std::string hardware;
  std::string trace;
  Strings dimensions;  // NAME=VALUE
  bool json = false;
};

struct PlanFlags {
  std::string hardware;
  double global_batch_tokens = 0;
  double tokens = 0;
  double chip_hour_price = 0;
  double memory_margin_percent = 10;
  int64_t count = 5;
  bool verify = false;
  bool json = false;
};

struct CalibrateFlags {
  std::string output;
  double seconds = 20;
  Strings runs;
  std::string hardware;
  bool save = false;
  std::optional<Strings> forget;
};

struct ReportFlags {
  Strings runs;
  std::string output = "report.html";
  double tolerance = 0;
};

struct BenchFlags {
  std::string output = "runs/bench";
  std::string database;
  bench::Filter filter;  // A recipe's cases go by its names and labels alone.
  // For a recipe.
  Strings excluded;
  std::string junit;
  bool dry_run = false;
  bool resume = false;
  bool fresh = false;
  // For `results`.
  bool regressions = false;
  bool json = false;
  bool csv = false;
  std::string report;
  // For `upload`.
  std::string project;
  std::string dataset;
};

int train_command(const ConfigSources& sources);
int finetune_command(const ConfigSources& sources, const FinetuneFlags& flags);
int decode_command(const ConfigSources& sources, const DecodeFlags& flags);
int chat_command(const ConfigSources& sources);
int serve_command(const ConfigSources& sources, const ServeFlags& flags);
int eval_command(ConfigSources sources, const EvalFlags& flags);
int compile_command(const ConfigSources& sources, bool json);
int simulate_command(const ConfigSources& sources, const SimulateFlags& flags);
int plan_command(const ConfigSources& sources, const PlanFlags& flags);
int calibrate_command(const ConfigSources& sources, const CalibrateFlags& flags);
int report_command(const ReportFlags& flags);
int compare_command(const ReportFlags& flags);
int bench_command(const Strings& arguments, const BenchFlags& flags);
int bench_results_command(const BenchFlags& flags);
int bench_upload_command(const BenchFlags& flags);
int devices_command(const ConfigSources& sources);
int plugins_list_command();
int plugins_install_command(const Strings& names, const std::string& wheel);
int config_command(const ConfigSources& sources, const ConfigFlags& flags);
int convert_command(ConfigSources sources, const ConvertFlags& flags);
int data_inspect_command(const ConfigSources& sources, const DataFlags& flags);
int data_tokenize_command(const ConfigSources& sources, const DataFlags& flags);
int tokenizer_train_command(const ConfigSources& sources, bool overwrite);
int tokenizer_encode_command(const ConfigSources& sources);
int tokenizer_decode_command(const ConfigSources& sources);

// A file that the user named, and the folders above it.
void write_output(const std::string& path, const std::string& contents);

// The run's: `output`, or else one that is named after the data.
std::string finetune_folder(const FinetuneFlags& flags);

// Joins the job's other processes, if it has any, and gives what `work` does.
int with_processes(const ConfigSources& sources, FunctionRef<int(Processes&)> work);
// The same, with the job started.
int run_job(const ConfigSources& sources, Job job, FunctionRef<int(const JobSpec&, Runtime&)> work);
// The same for a job that decodes. Only the first process does `work`; the others follow its steps.
struct LoadedModel;
// `prepare` comes before the weights load, and gives the number of batch slots.
int run_decoding(const ConfigSources& sources, FunctionRef<int64_t(const JobSpec&)> prepare,
                 FunctionRef<int(LoadedModel&)> work);
// Its parts. The first process saves, and later works while the others follow its steps.
void save_quantized_once(const JobSpec& job, Processes& processes);
int lead_or_follow(LoadedModel& model, FunctionRef<int(LoadedModel&)> work);

}  // namespace weft
