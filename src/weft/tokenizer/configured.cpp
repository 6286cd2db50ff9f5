#include "weft/tokenizer/configured.h"

#include "weft/base/log.h"
#include "weft/config/builtin.h"
#include "weft/io/paths.h"

namespace weft {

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

Tokenizer configured_tokenizer(const Config& config) {
  const std::string location = tokenizer_location(config);
  if (!location.empty() && config.text("tokenizer_path").empty())
    log_info("tokenizer_path is not set, so the tokenizer is the model's: {}", location);
  Tokenizer tokenizer = Tokenizer::load(location);
  if (config.is_set("tokenizer_type") && config.text("tokenizer_type") != tokenizer.type()) {
    log_warning("{}: {} is of the type {}, and is read as that", config.cite("tokenizer_type"),
                location, tokenizer.type());
  }
  return tokenizer;
}

Framing configured_framing(const Config& config, const Tokenizer& tokenizer, bool may_end) {
  const bool may_lack_bos = tokenizer.type() == "huggingface" && !config.is_set("add_bos");
  return tokenizer.framing(config.flag("add_bos") && (tokenizer.bos() || !may_lack_bos),
                           may_end && config.flag("add_eos"));
}

}  // namespace weft
