#include "weft/data/resume/list_sketch.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "weft/base/byte_reader.h"
#include "weft/base/checksum.h"

namespace weft {
namespace {

constexpr size_t kCellNumbers = 4;
constexpr size_t kCellsOfLink = 4;

using Link = std::array<uint64_t, kCellNumbers - 1>;  // The name before, the name and the value.

uint64_t check_of(const Link& link) { return checksum(bytes_of(link)) >> 32; }

// Puts a link in, or takes it out.
void toggle(std::vector<uint64_t>& sketch, const Link& link) {
  const size_t choices = sketch.size() / kCellNumbers / kCellsOfLink;
  for (size_t table = 0; table < kCellsOfLink; ++table) {
    const size_t cell = table * choices + checksum(bytes_of(link), table + 1) % choices;
    for (size_t i = 0; i < link.size(); ++i) sketch[cell * kCellNumbers + i] ^= link[i];
    sketch[cell * kCellNumbers + link.size()] ^= check_of(link);
  }
}

std::set<Link> links_of(const std::vector<SketchItem>& items) {
  std::set<Link> links;
  uint64_t before = 0;
  for (const auto& [name, value] : items) links.insert({std::exchange(before, name), name, value});
  return links;
}

}  // namespace

std::vector<uint64_t> sketch_list(const std::vector<SketchItem>& items, int64_t cells) {
  std::vector<uint64_t> sketch(cells * kCellNumbers);
  for (const Link& link : links_of(items)) toggle(sketch, link);
  return sketch;
}

std::optional<std::vector<SketchItem>> recover_list(std::vector<uint64_t> sketch,
                                                    const std::vector<SketchItem>& similar) {
  if (sketch.size() < kCellNumbers * kCellsOfLink) return std::nullopt;
  std::set<Link> links = links_of(similar);
  for (const Link& link : links) toggle(sketch, link);
  // What is left is the differences. A cell with only one gives it away, which may free others.
  size_t found = 0;
  for (size_t before = 1; before != found && found < sketch.size();) {
    before = found;
    for (size_t at = 0; at + kCellNumbers <= sketch.size(); at += kCellNumbers) {
      const Link link = {sketch[at], sketch[at + 1], sketch[at + 2]};
      if (link == Link() || check_of(link) != sketch[at + 3]) continue;
      toggle(sketch, link);
      if (links.erase(link) == 0) links.insert(link);
      ++found;
    }
  }
  if (std::ranges::any_of(sketch, [](uint64_t number) { return number != 0; })) return std::nullopt;
  std::map<uint64_t, SketchItem> after;
  for (const auto& [before, name, value] : links) after[before] = {name, value};
  std::vector<SketchItem> items;
  for (uint64_t name = 0; items.size() < links.size(); name = items.back().name) {
    if (!after.contains(name)) return std::nullopt;
    items.push_back(after[name]);
  }
  return items;
}

}  // namespace weft
