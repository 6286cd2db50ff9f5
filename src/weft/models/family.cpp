#include "weft/models/family.h"

#include <algorithm>

#include "weft/config/added_choice.h"

namespace weft {

// The build writes it, from NAME_families() of each file families/NAME.cpp.
std::vector<Families> families_by_file();

namespace {

Families& known_families() {
  static Families known = [] {
    Families all;
    for (Families& more : families_by_file()) std::ranges::move(more, std::back_inserter(all));
    return all;
  }();
  return known;
}

}  // namespace

const Families& all_families() { return known_families(); }

void add_family(Family family) {
  add_choice("decoder_block", family.block);
  known_families().push_back(std::move(family));
}

const Family& family_of(const std::string& block) {
  const auto found = std::ranges::find(all_families(), block, &Family::block);
  if (found == all_families().end()) fail("decoder_block={} is not supported yet", block);
  return *found;
}

}  // namespace weft
