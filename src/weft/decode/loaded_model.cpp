#include "weft/decode/loaded_model.h"

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"

namespace weft {

LoadedModel::LoadedModel(DecodeOptions chosen, Checkpoint weights, ModelText text, Runtime& runtime)
    : ModelText(std::move(text)),
      options(std::move(chosen)),
      checkpoint(std::move(weights)),
      markers(ImageMarkers::from(options.images, tokenizer)),
      runner(Runner::load(options.layout, options.runner, checkpoint, runtime)) {
  log_info("decoding on {}", runner.description());
}

Strings LoadedModel::read_images() const {
  const std::string& paths = options.request.image_paths;
  if (paths.empty()) return {};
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
