// Takes the arguments of `weft decode`, with token ids for the prompt. Writes the logits after each
// token to the standard output, as float32.
#include <cstdio>

#include "../support/prefiller.h"
#include "weft/io/json.h"
#include "weft/job/decoding.h"
#include "weft/job/job_config.h"
#include "weft/job/options/backend.h"

int main(int argc, char** argv) {
  using namespace weft;
  Config config = load_job_config({{argv + 1, argv + argc}}, Job::kDecode);
  Runtime runtime(make_backend({}, backend_options(config, {}), Processes::alone()));
  const Tokens tokens = parse_token_ids(config.text("prompt"));
  config.derive("max_target_length", tokens.size());
  Runner runner = scoring_runner(config, checkpoint_to_decode(config), runtime);
  testing::Prefiller generator(runner);
  for (const int32_t token : tokens) {
    const std::vector<float> logits = generator.feed({token});
    std::fwrite(logits.data(), sizeof(float), logits.size(), stdout);
  }
}
