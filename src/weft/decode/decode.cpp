#include "weft/decode/decode.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/progress.h"
#include "weft/base/random.h"
#include "weft/checkpoint/identity.h"
#include "weft/decode/generator.h"
#include "weft/decode/sampling.h"
#include "weft/tokenizer/configured.h"

namespace weft {
namespace {

int64_t tokens_to_generate(const Config& config, int64_t prompt_tokens) {
  const bool has_prefill = config.is_set("max_prefill_predict_length");
  const int64_t prefill =
      has_prefill ? config.integer("max_prefill_predict_length") : prompt_tokens;
  if (prompt_tokens == 0)
    fail("the prompt is empty and add_bos=false, so there is nothing to continue");
  if (prompt_tokens > prefill) {
    fail("the prompt has {} tokens; raise {}", prompt_tokens,
         config.cite("max_prefill_predict_length"));
  }
  if (prefill >= config.integer("max_target_length")) {
    fail("the prompt takes {} tokens, which leaves none to generate; raise {}", prefill,
         config.cite("max_target_length"));
  }
  return config.integer("max_target_length") - prefill;
}

}  // namespace

std::string decode(const Config& config, Backend& backend) {
  const std::string path =
      config.text("load_parameters_path") + config.text("load_full_state_path");
  if (path.empty())
    fail("load_parameters_path is not set; give a checkpoint, a run's folder or hf://org/name");
  if (!is_utf8(config.text("prompt"))) fail("the prompt is not UTF-8 text");
  check_length(config);
  const ModelOptions model = ModelOptions::from(config, backend.target());
  const Checkpoint checkpoint(path);
  const Tokenizer tokenizer = configured_tokenizer(config);
  tokenizer.check_fits(model.vocab);
  Tokens tokens = tokenizer.framing(starts_prompt_with_bos(checkpoint, config, tokenizer), false)
                      .apply(tokenizer.encode(config.text("prompt")));
  const int64_t count = tokens_to_generate(config, std::ssize(tokens));
  const size_t prompt_bytes = tokenizer.decode(tokens).size();

  Generator generator(model, config.integer("max_target_length"), backend);
  const Placement placement(config, Sharding(config), parameters_of(model), {});
  generator.load(checkpoint, placement.parameter_slots(backend.local_devices()));
  warn_of_model_changes(checkpoint, config, tokenizer);

  const bool is_greedy = config.text("decode_sampling_strategy") == "greedy";
  const double temperature = is_greedy ? 0 : config.real("decode_sampling_temperature");
  const RandomKey key = split_words(config.integer("init_weights_seed"));
  ProgressBar bar("decoding");
  for (int64_t i = 0; i < count; ++i) {
    bar.show(static_cast<double>(i) / static_cast<double>(count), fmt::format("{} tokens", i));
    std::vector<float> logits = generator.feed(i == 0 ? tokens : Tokens{tokens.back()});
    logits.resize(tokenizer.size());  // The rows past it only pad the vocabulary.
    const int32_t token = sample_token(logits, temperature, random_uniform(key, i));
    if (tokenizer.ends_generation(token)) break;
    tokens.push_back(token);
  }
  // Decoded whole, because a piece's leading space depends on what comes before it.
  const std::string text = tokenizer.decode(tokens);
  return text.substr(std::min(prompt_bytes, text.size()));
}

}  // namespace weft
