#include "weft/decode/loaded_model.h"

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/checkpoint/adapter.h"
#include "weft/config/fine_tuning.h"
#include "weft/config/images.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/job/options/model.h"
#include "weft/job/options/tokenizer.h"
#include "weft/job/saved_keys.h"
#include "weft/job/tokenizer_export.h"

namespace weft {
namespace {

Tokenizer fitting_tokenizer(const Config& config) {
  Tokenizer tokenizer = load_tokenizer(tokenizer_options(config));
  tokenizer.check_fits(config.integer("vocab_size"));
  return tokenizer;
}

GenerationDefaults supported_generation(const Config& config, const Tokenizer& tokenizer) {
  GenerationDefaults generation = generation_defaults(tokenizer_options(config), tokenizer);
  generation.require_supported();
  return generation;
}

}  // namespace

Checkpoint checkpoint_to_decode(const Config& config, const OpenCheckpoints& opened) {
  const std::string path = weights_path(config);
  if (path.empty())
    fail("load_parameters_path is not set{}; give a checkpoint, a run's folder or hf://org/name",
         config.is_set("run_name")
             ? ", and there is no checkpoint in " + config.text("checkpoint_dir")
             : "");
  return open_weights(path, adapter_path(config), model_options(config), opened);
}

LoadedModel::LoadedModel(const Config& job, Backend& backend, int64_t seats, Processes& processes,
                         bool generates, const OpenCheckpoints& opened)
    : config(job),
      checkpoint(checkpoint_to_decode(job, opened)),
      tokenizer(fitting_tokenizer(job)),
      generation(generates ? supported_generation(job, tokenizer) : GenerationDefaults()),
      learnt_stop_tokens(generates ? tuned_stop_tokens(job, tokenizer) : Tokens()),
      framing(tokenizer.framing(starts_prompt_with_bos(checkpoint, job, tokenizer), false)),
      markers(ImageMarkers::from(image_options(job), tokenizer)),
      runner(job, checkpoint, backend, seats, processes) {
  log_info("decoding on {}", runner.description());
}

Strings configured_images(const Config& config) {
  const std::string& paths = config.text("image_path");
  if (paths.empty()) return {};
  if (!reads_images(config))
    fail("{} needs use_multimodal=true, with Gemma 3 or Llama 4", config.cite("image_path"));
  Strings images;
  for (const std::string& path :
       is_data_url(paths) || is_file(paths) ? Strings{paths} : split(paths, ',')) {
    images.push_back(read_image(expand_home(std::string(trim(path)))));
    try {
      decode_picture(images.back());
    } catch (const Error& error) {
      fail("{}: {}", is_data_url(path) ? excerpt(path) : path, error.what());
    }
  }
  return images;
}

}  // namespace weft
