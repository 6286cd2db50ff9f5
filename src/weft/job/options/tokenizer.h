#pragma once

#include "weft/chat/template_choice.h"
#include "weft/config/config.h"
#include "weft/image/markers.h"
#include "weft/tokenizer/loading.h"

namespace weft {

// Its location is tokenizer_path, or else the Hub repository of model_name's tokenizer.
TokenizerOptions tokenizer_options(const Config& config);

ChatOptions chat_options(const Config& config);

// Nothing for a model of text alone. Throws if the keys do not fit together.
std::optional<ImageOptions> image_options(const Config& config);

}  // namespace weft
