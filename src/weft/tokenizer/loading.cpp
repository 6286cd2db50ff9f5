#include "weft/tokenizer/loading.h"

#include "weft/base/log.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"
#include "weft/tokenizer/bundle.h"

namespace weft {
namespace {

// The files of the model that the job loads, where they are not the tokenizer's own.
struct ModelFiles {
  explicit ModelFiles(const std::string& path) {
    if (path.empty()) return;
    if (path.starts_with("hf://") || !is_file(path)) {
      folder = path;
    } else {
      saved = read_file(path, kMaxTokenizerBytes);
    }
  }

  std::string generation_file() const {
    if (!folder.empty()) return read_generation_file(folder);
    return TokenizerBundle::starts(saved)
               ? TokenizerBundle::from_text(saved).files[kGenerationConfig]
               : "";
  }

  std::string folder;  // Of a Hugging Face model.
  std::string saved;   // The tokenizer of a checkpoint.
};

Tokenizer with_models_generation(const Tokenizer& tokenizer, const ModelFiles& model,
                                 const std::string& location) {
  if (tokenizer.file_contents() == model.saved || model.folder == location ||
      !generation_file_of(tokenizer).empty())
    return tokenizer;
  const std::string generation = model.generation_file();
  if (generation.empty()) return tokenizer;
  if (tokenizer.type() != "huggingface")
    return tokenizer.with_stop_tokens(stop_tokens_in(generation));
  TokenizerBundle bundle = TokenizerBundle::from_text(tokenizer.file_contents());
  bundle.files[kGenerationConfig] = generation;
  return {bundle.to_text(), location};
}

}  // namespace

Tokenizer load_tokenizer(const TokenizerOptions& options) {
  const std::string& location = options.location;
  if (options.is_models_default)
    log_info("tokenizer_path is not set, so the tokenizer is the model's: {}", location);
  const ModelFiles model(options.model_files);
  Tokenizer tokenizer(read_tokenizer_files(location, model.saved), location);
  if (!options.overrides_model) tokenizer = with_models_generation(tokenizer, model, location);
  if (options.type.is_set && options.type.value != tokenizer.type()) {
    log_warning("{}: {} is of the type {}, and is read as that", options.type.cited, location,
                tokenizer.type());
  }
  return tokenizer;
}

std::string generation_file_of_model(const TokenizerOptions& options) {
  return ModelFiles(options.model_files).generation_file();
}

std::string generation_file_for(const TokenizerOptions& options, const Tokenizer& tokenizer) {
  if (tokenizer.type() == "huggingface" || options.overrides_model)
    return generation_file_of(tokenizer);
  return generation_file_of_model(options);
}

GenerationDefaults generation_defaults(const TokenizerOptions& options,
                                       const Tokenizer& tokenizer) {
  if (!options.uses_generation_config) return {};
  return parse_generation_file(generation_file_for(options, tokenizer));
}

Framing framing_for(const FramingOptions& options, const Tokenizer& tokenizer, bool may_end) {
  const bool may_lack_bos = tokenizer.type() == "huggingface" && !options.requires_bos;
  return tokenizer.framing(options.add_bos && (tokenizer.bos() || !may_lack_bos),
                           may_end && options.add_eos);
}

}  // namespace weft
