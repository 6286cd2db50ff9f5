#pragma once

#include <string_view>

namespace weft {

// The part of the model that an operation works for. Only profiles and errors read it.
struct Provenance {
  enum class Pass { kForward, kRecomputed, kBackward };

  std::string_view layer;  // Lives as long as the process.
  Pass pass = Pass::kForward;
};

std::string_view name_of(Provenance::Pass pass);
// That of the nodes that this thread makes now.
Provenance current_provenance();

// While it lives, new nodes belong to a layer.
class AttributedTo {
 public:
  explicit AttributedTo(std::string_view layer);
  // For what a pass makes of a node. Forward work that the backward pass repeats is recomputed.
  explicit AttributedTo(const Provenance& source);
  AttributedTo(const AttributedTo&) = delete;
  ~AttributedTo();

 private:
  Provenance before_ = current_provenance();
};

}  // namespace weft
