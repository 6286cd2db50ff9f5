// Takes the arguments of `weft decode`, with token ids for the prompt. Writes the logits after each
// token to the standard output, as float32.
#include <cstdio>

#include "weft/backend/configured.h"
#include "weft/checkpoint/identity.h"
#include "weft/decode/generator.h"

int main(int argc, char** argv) {
  using namespace weft;
  const Config config = load_job_config({{argv + 1, argv + argc}}, Job::kDecode);
  const std::unique_ptr<Backend> backend = configured_cpu_backend(config, Processes::alone());
  const ModelOptions model = ModelOptions::from(config);
  const Tokens tokens = parse_token_ids(config.text("prompt"));
  Generator generator(model, std::ssize(tokens), *backend);
  const Placement placement(config, Sharding(config), parameters_of(model), {});
  generator.load(Checkpoint(config.text("load_parameters_path")), placement.parameter_slots({0}));
  for (const int32_t token : tokens) {
    const std::vector<float> logits = generator.feed({token});
    std::fwrite(logits.data(), sizeof(float), logits.size(), stdout);
  }
}
