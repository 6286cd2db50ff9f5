// Takes a file to write, and then the arguments of `weft decode` with images. Writes the prompt's
// tokens, the tiles and the logits to it, as safetensors.
#include "../support/sight.h"
#include "../support/safetensors.h"

#include "weft/io/safetensors.h"

int main(int argc, char** argv) {
  using namespace weft;
  const testing::Sight sight(Strings(argv + 2, argv + argc));
  const std::array bytes = {std::as_bytes(std::span(sight.tokens)),
                            std::as_bytes(std::span(sight.tiles)),
                            std::as_bytes(std::span(sight.logits))};
  write_safetensors(argv[1],
                    {{"tokens", DType::kInt32, {std::ssize(sight.tokens)}},
                     {"tiles", DType::kUint8, {std::ssize(sight.tiles)}},
                     {"logits", DType::kFloat32, {std::ssize(sight.logits)}}},
                    [&](size_t index) { return bytes[index]; });
}
