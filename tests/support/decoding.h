#pragma once

#include "support/learning.h"
#include "weft/decode/generator.h"

namespace weft::testing {

// The weights at `path`, ready to decode on the back end under test.
struct Decoding {
  Decoding(const std::string& keys, const std::string& path, int64_t seats = 1,
           CpuOptions options = {})
      : config(config_of(keys + backend_keys())),
        backend(test_backend(config, options)),
        runner(config, Checkpoint(path), *backend, seats) {}

  // The logits after a long prompt, after single tokens, and after a second prompt.
  Values sample_logits() {
    const Tokens tokens = document(90);
    Generator generator(runner);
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
  std::unique_ptr<Backend> backend;
  Runner runner;
};

// Stirred weights of a model, made on the CPU back end. Returns the path.
inline std::string stirred_weights(const std::string& keys, const std::string& path) {
  const WithBackend cpu("");
  return Trainee(keys).stir().save_weights(path);
}

}  // namespace weft::testing
