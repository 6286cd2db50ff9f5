#include "weft/shard/sharding.h"

#include <algorithm>
#include <numeric>

#include "weft/base/error.h"

namespace weft {

using Rule = ShardingOptions::Rule;
using TokenOrder = ShardingOptions::TokenOrder;

Sharding::Sharding(ShardingOptions options, const Target& target, const ModelTraits& traits)
    : options_(std::move(options)),
      target_(target),
      mesh_(options_.mesh),
      context_(mesh_.mask(options_.context_axes)) {
  if (traits.needs_token_order) options_.token_order = TokenOrder::kInOrder;
  const Axis rows = {"rows"};
  input_rows_ = layout({rows(1)}, {options_.input_rows}).of(rows) & mesh_.mask(options_.input_axes);
}

bool Sharding::balances_context() const {
  return options_.uses_ulysses || options_.token_order != TokenOrder::kInOrder;
}

std::string Sharding::name_with_rule(const std::string& alternatives) const {
  const Strings names = split(alternatives, '|');
  for (const std::string& name : names) {
    if (std::ranges::find(options_.rules, name, &Rule::name) != options_.rules.end()) return name;
  }
  return names.empty() ? "" : names[0];
}

Layout Sharding::layout(const Shape& shape, const Strings& logical_names) const {
  Strings open;
  for (const std::string& alternatives : logical_names)
    open.push_back(name_with_rule(alternatives));
  Layout result;
  Strings taken;
  for (const Rule& rule : options_.rules) {
    const auto named = std::find(open.begin(), open.end(), rule.name);
    const bool is_free = std::ranges::find_first_of(rule.mesh_axes, taken) == rule.mesh_axes.end();
    if (rule.name.empty() || named == open.end() || !is_free) continue;
    result.assign(mesh_.mask(rule.mesh_axes), shape[static_cast<int>(named - open.begin())].axis);
    taken.insert(taken.end(), rule.mesh_axes.begin(), rule.mesh_axes.end());
    named->clear();
  }
  return result;
}

std::string Sharding::describe_rules(const std::string& logical_name) const {
  const std::string name = name_with_rule(logical_name);
  Strings found;
  for (const Rule& rule : options_.rules) {
    if (rule.name == name)
      found.push_back(fmt::format("[{}, [{}]]", name, join(rule.mesh_axes, ", ")));
  }
  return found.empty() ? "no rule for " + name : join(found, " or ");
}

std::vector<int64_t> Sharding::token_order(int64_t length) const {
  std::vector<int64_t> order(length);
  std::iota(order.begin(), order.end(), 0);
  const int64_t ways = mesh_.size(context());
  if (ways == 1 || options_.token_order == TokenOrder::kInOrder) return order;
  // Device i gets every ith token, or else the ith chunk from each end.
  const auto device_of = [&](int64_t position) {
    return options_.token_order == TokenOrder::kStriped
               ? position % ways
               : std::min(position, length - 1 - position) * 2 * ways / length;
  };
  std::ranges::stable_sort(order, {}, device_of);
  return order;
}

int64_t Sharding::token_run(int64_t length) const {
  const int64_t ways = mesh_.size(context());
  if (ways == 1 || options_.token_order == TokenOrder::kInOrder) return length;
  return options_.token_order != TokenOrder::kStriped && length % (2 * ways) == 0
             ? length / (2 * ways)
             : 1;
}

}  // namespace weft
