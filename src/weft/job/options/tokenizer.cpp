#include "weft/job/options/tokenizer.h"

#include "weft/config/images.h"
#include "weft/config/setting.h"
#include "weft/io/builtin.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

// For base models that read images, whose tokenizers have no template.
constexpr const char* kGemma3Turns =
    "{{ bos_token }}{% for m in messages %}"
    "<start_of_turn>{{ 'model' if m.role == 'assistant' else 'user' }}\n{{ m.content "
    "}}<end_of_turn>\n"
    "{% endfor %}{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}";

constexpr const char* kLlama4Turns =
    "{{ bos_token }}{% for m in messages %}"
    "<|header_start|>{{ m.role }}<|header_end|>\n\n{{ m.content }}<|eot|>"
    "{% endfor %}{% if add_generation_prompt %}<|header_start|>assistant<|header_end|>\n\n{% endif "
    "%}";

std::string tokenizer_location(const Config& config) {
  const std::string& path = config.text("tokenizer_path");
  if (!path.empty()) {
    const bool is_bare_id = config.text("tokenizer_type") == "huggingface" &&
                            path.find_first_of("/.") == std::string::npos && !path_exists(path);
    return is_bare_id ? "hf://" + path : path;
  }
  for (const TableRow& row : builtin_table("tokenizers.tsv")) {
    if (row.at("model_name") == to_lower(config.text("model_name")))
      return "hf://" + row.at("repository");
  }
  return "";
}

}  // namespace

TokenizerOptions tokenizer_options(const Config& config) {
  const std::string location = tokenizer_location(config);
  return {.location = location,
          .is_models_default = !location.empty() && config.text("tokenizer_path").empty(),
          .type = setting<std::string>(config, "tokenizer_type"),
          .model_files = config.text("model_files_path"),
          .overrides_model = config.flag("override_tokenizer"),
          .uses_generation_config = config.flag("use_generation_config"),
          .framing = {config.flag("add_bos"), config.flag("add_eos"), config.is_set("add_bos")}};
}

ChatOptions chat_options(const Config& config) {
  const char* turns = config.text("decoder_block") == "gemma3" ? kGemma3Turns : kLlama4Turns;
  return {setting<std::string>(config, "chat_template"),
          setting<std::string>(config, "chat_template_path"), reads_images(config) ? turns : ""};
}

std::optional<ImageOptions> image_options(const Config& config) {
  const std::optional<ImageGeometry> geometry = image_geometry(config);
  if (!geometry) return std::nullopt;
  return ImageOptions{*geometry, config.text("image_placeholder")};
}

}  // namespace weft
