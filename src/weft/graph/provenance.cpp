#include "weft/graph/provenance.h"

#include <mutex>
#include <set>
#include <string>

namespace weft {
namespace {

thread_local Provenance current;

std::string_view interned(std::string_view name) {
  static std::mutex mutex;
  static std::set<std::string> names;
  const std::lock_guard lock(mutex);
  return *names.emplace(name).first;
}

}  // namespace

std::string_view name_of(Provenance::Pass pass) {
  return pass == Provenance::Pass::kForward    ? "forward"
         : pass == Provenance::Pass::kBackward ? "backward"
                                               : "recomputed";
}

Provenance current_provenance() { return current; }

AttributedTo::AttributedTo(std::string_view layer) { current.layer = interned(layer); }

AttributedTo::AttributedTo(const Provenance& source) {
  using Pass = Provenance::Pass;
  if (!source.layer.empty()) current.layer = source.layer;
  const bool is_repeated = source.pass == Pass::kForward && current.pass != Pass::kForward;
  current.pass = is_repeated ? Pass::kRecomputed : source.pass;
}

AttributedTo::~AttributedTo() { current = before_; }

}  // namespace weft
