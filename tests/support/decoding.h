#pragma once

#include "support/learning.h"
#include "support/prefiller.h"
#include "weft/decode/evaluate.h"
#include "weft/job/options/decoding.h"

namespace weft::testing {

// The weights at `path`, ready to decode on the back end under test.
struct Decoding {
  Decoding(const std::string& keys, const std::string& path, int64_t batch_slots = 1,
           CpuOptions options = {})
      : config(config_of(keys + backend_keys())),
        runtime(test_backend(config, options)),
        runner(Runner::load(decoding_layout_options(config, runtime.backend().target()),
                            runner_options(config, batch_slots), Checkpoint(path), runtime)) {}

  // The logits after a long prompt, after single tokens, and after a second prompt.
  Values sample_logits() {
    const Tokens tokens = document(90);
    Prefiller generator(runner);
    Values all;
    auto next = tokens.begin();
    for (const int64_t count : {70, 1, 1, 17, 1}) {
      const Values logits = generator.feed({next, next + count});
      next += count;
      all.insert(all.end(), logits.begin(), logits.end());
    }
    return all;
  }

  Config config;
  Runtime runtime;
  Runner runner;
};

// Stirred weights of a model, made on the CPU back end. Returns the path.
inline std::string stirred_weights(const std::string& keys, const std::string& path) {
  const WithBackend cpu("");
  return Trainee(keys).stir().save_weights(path);
}

}  // namespace weft::testing
