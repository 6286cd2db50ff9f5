#include "weft/decode/loaded_model.h"

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/checkpoint/adapter.h"
#include "weft/checkpoint/identity.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/tokenizer/configured.h"

namespace weft {
namespace {

Tokenizer fitting_tokenizer(const Config& config) {
  Tokenizer tokenizer = configured_tokenizer(config);
  tokenizer.check_fits(config.integer("vocab_size"));
  return tokenizer;
}

}  // namespace

Checkpoint checkpoint_to_decode(const Config& config) {
  const std::string path =
      config.text("load_parameters_path") + config.text("load_full_state_path");
  if (path.empty())
    fail("load_parameters_path is not set{}; give a checkpoint, a run's folder or hf://org/name",
         config.is_set("run_name")
             ? ", and there is no checkpoint in " + config.text("checkpoint_dir")
             : "");
  return open_weights(path, config);
}

LoadedModel::LoadedModel(const Config& job, Backend& backend, int64_t seats, Processes& processes)
    : config(job),
      checkpoint(checkpoint_to_decode(job)),
      tokenizer(fitting_tokenizer(job)),
      framing(tokenizer.framing(starts_prompt_with_bos(checkpoint, job, tokenizer), false)),
      markers(ImageMarkers::from(job, tokenizer)),
      runner(job, checkpoint, backend, seats, processes) {
  log_info("decoding on {}", runner.description());
}

void LoadedModel::set_chat_prompt(Request& request, const ChatTemplate& chat_template,
                                  std::string rendered, const Strings& images) const {
  request.prompt =
      chat_template.encode(markers ? markers->prepared(std::move(rendered)) : rendered);
  if (markers) request.tiles = markers->place(request.prompt, images, runner.max_length());
  request.starts_text = true;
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

Strings configured_stops(const Config& config) {
  return config.is_null("stop_strings") ? Strings() : config.strings("stop_strings");
}

}  // namespace weft
