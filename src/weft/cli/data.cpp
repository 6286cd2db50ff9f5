#include "weft/job/options/data.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/stopwatch.h"
#include "weft/cli/commands.h"
#include "weft/data/inspection.h"
#include "weft/data/token_files.h"
#include "weft/io/json.h"
#include "weft/job/job_config.h"
#include "weft/job/same_files.h"

namespace weft {
namespace {

Config data_config(const ConfigSources& sources) {
  Config config = load_job_config(sources, Job::kData);
  for (const std::string& warning : config.warnings()) log_warning("{}", warning);
  if (config.text("dataset_type") == "synthetic")
    fail("there is no data to read; set grain_train_files, hf_path or dataset_name");
  pin_hub_data(config, {}, Processes::alone());
  return config;
}

}  // namespace

int data_inspect_command(const ConfigSources& sources, const DataFlags& flags) {
  Config config = data_config(sources);
  if (flags.counted_rows == 0) config.set("num_epoch", 1, {Layer::kArgument});
  config.derive("reuse_example_batch", 0);
  const std::optional<Tokenizer> tokenizer = tokenizer_for_data(config);
  const auto source =
      make_source(data_options(config, flags.is_eval ? Split::kEval : Split::kTrain), tokenizer);
  log_result("{}",
             inspect_data(*source, tokenizer, {flags.shown_rows, flags.counted_rows, flags.json}));
  return 0;
}

int data_tokenize_command(const ConfigSources& sources, const DataFlags& flags) {
  const Split split = flags.is_eval ? Split::kEval : Split::kTrain;
  const Stopwatch clock;
  const Config config = data_config(sources);
  const TokenFiles written = write_token_files(
      data_options(config, split), [&] { return tokenizer_for_data(config); }, flags.output,
      flags.force);
  log_result("wrote {} documents and {} tokens in {}; read them with dataset_type=grain {}={}",
             written.documents, written.tokens, format_duration(clock.seconds()),
             key_for(split, "grain_{}_files"), flags.output);
  return 0;
}

}  // namespace weft
