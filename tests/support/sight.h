#pragma once

#include "weft/decode/chat.h"
#include "weft/decode/evaluate.h"
#include "weft/job/decoding.h"

namespace weft::testing {

// What a model reads for `prompt` and `image_path`, and its logits after each token.
struct Sight {
  explicit Sight(const Strings& arguments) {
    const JobSpec job = resolve_job({arguments}, Job::kDecode);
    Runtime runtime = open_runtime(job);
    const std::unique_ptr<LoadedModel> model = load_model(job, runtime);
    Request request;
    ChatModel(*model).ask_after(request,
                                {{{"role", "user"}, {"content", job.config.text("prompt")}}},
                                model->read_images());
    tokens = request.prompt;
    for (const PlacedTile& tile : request.tiles)
      tiles.insert(tiles.end(), tile.pixels->begin(), tile.pixels->end());
    for_each_logits(model->runner, tokens, request.tiles, [&](int64_t, std::span<const float> row) {
      logits.insert(logits.end(), row.begin(), row.end());
    });
  }

  Tokens tokens;
  Pixels tiles;
  std::vector<float> logits;
};

}  // namespace weft::testing
