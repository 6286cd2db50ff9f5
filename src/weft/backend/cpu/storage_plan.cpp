#include "weft/backend/cpu/storage_plan.h"

#include <algorithm>
#include <limits>
#include <set>

#include "weft/backend/cpu/arena.h"
#include "weft/backend/cpu/parallel.h"

namespace weft::cpu {
namespace {

constexpr int kAfterLastStep = std::numeric_limits<int>::max();

// Memory that holds a chain of values, each written over the one before.
struct Storage {
  Lifetime life;
  int port = kInArena;
  bool writable = true;
  std::vector<SizedItem> items;
};

int64_t bytes_touched(const Step& step) {
  if (step.results.empty()) return 0;
  const Node& node = step.results[0].node();
  if (node.is<op::Slice, op::Gather>()) return 2 * node.types[0].bytes();
  if (node.is<op::UpdateSlice>()) return 2 * node.inputs[1].type().bytes();
  int64_t bytes = 0;
  for (const Tensors* values : {&step.operands, &step.results}) {
    for (const Tensor& value : *values) bytes += value.type().bytes();
  }
  return bytes;
}

class Planner {
 public:
  Planner(const Function& function, const StatePairs& state) : function_(function), state_(state) {}

  StoragePlan plan(std::vector<Step> steps) {
    for (int step = 0; step < std::ssize(steps); ++step) {
      for (const Tensor& operand : steps[step].operands) last_use_[operand] = step;
    }
    add_ports();
    copy_passed_inputs();
    for (int step = 0; step < std::ssize(steps); ++step) place(std::move(steps[step]), step);
    deliver_outputs();
    lay_out();
    return std::move(plan_);
  }

 private:
  int add(Storage storage) {
    storages_.push_back(std::move(storage));
    return static_cast<int>(storages_.size()) - 1;
  }

  // The first storages are the ports, so a port's number is its storage's too.
  void add_ports() {
    for (const Tensor& value : function_.inputs) {
      const int port = static_cast<int>(storages_.size());
      storage_of_[value] = add({{value.type().bytes(), -1, -1}, port, false});
    }
    for (const Tensor& value : function_.outputs) {
      add({{value.type().bytes(), -1, -1}, static_cast<int>(storages_.size())});
    }
    for (const auto& [output, input] : state_) storages_[input].writable = true;
  }

  int port_of_output(int output) const {
    return state_.contains(output) ? state_.at(output)
                                   : static_cast<int>(function_.inputs.size()) + output;
  }

  // An input that is also a plain output is copied first, so that it may then be overwritten.
  void copy_passed_inputs() {
    for (int output = 0; output < std::ssize(function_.outputs); ++output) {
      const Tensor value = without_aliases(function_.outputs[output]);
      if (value.node().is<op::Input>() && !state_.contains(output)) {
        add_copy(storage_of_.at(value), port_of_output(output));
      } else {
        last_use_[value] = kAfterLastStep;
        undelivered_.emplace_back(value, port_of_output(output));
      }
    }
    for (const Tensor& value : function_.inputs) extend(value, -1);
  }

  void extend(const Tensor& value, int step) {
    const auto use = last_use_.find(value);
    storages_[storage_of_.at(value)].life.last = use == last_use_.end() ? step : use->second;
  }

  void place(Step step, int index) {
    Call call = {.run = std::move(step.kernel.run),
                 .subject = step.results.empty() ? step.operands.back() : step.results[0],
                 .bytes = bytes_touched(step)};
    for (const Tensor& operand : step.operands) call.operands.push_back(storage_of_.at(operand));
    std::set<int> taken;
    for (const auto [result, operand] : step.kernel.in_place) {
      const int storage = call.operands[operand];
      const bool is_free = storages_[storage].writable &&
                           last_use_.at(step.operands[operand]) == index &&
                           std::count(call.operands.begin(), call.operands.end(), storage) == 1;
      if (is_free && !storage_of_.contains(step.results[result]) && taken.insert(storage).second) {
        storage_of_[step.results[result]] = storage;
      }
    }
    for (const Tensor& result : step.results) {
      if (!storage_of_.contains(result)) {
        const int64_t bytes = result.type().bytes();
        storage_of_[result] =
            add({{bytes, index, index}, kInArena, true, {{result.type().to_string(), bytes}}});
      }
      extend(result, index);
      call.results.push_back(storage_of_.at(result));
    }
    if (Workspace& scratch = step.kernel.scratch; scratch.bytes > 0) {
      call.scratch = add({{scratch.bytes, index, std::max(index, step.scratch_until)},
                          kInArena,
                          true,
                          std::move(scratch.items)});
    }
    plan_.calls.push_back(std::move(call));
  }

  void deliver_outputs() {
    std::map<int, int> copies;  // From each port to the storage that it is filled from.
    for (const auto& [value, port] : undelivered_) {
      const int source = storage_of_.at(value);
      Storage& storage = storages_[source];
      if (storage.port == kInArena && storages_[port].life.last < storage.life.first) {
        storage.port = port;
      } else if (storage.port != port) {
        copies[port] = source;
      }
    }
    // A source that another copy overwrites, as when two states swap, is set aside first.
    for (auto& [port, source] : copies) {
      if (!copies.contains(storages_[source].port)) continue;
      const int aside = add({{storages_[source].life.bytes, kAfterLastStep, kAfterLastStep}});
      add_copy(source, aside);
      source = aside;
    }
    for (const auto& [port, source] : copies) add_copy(source, port);
  }

  void add_copy(int from, int to) {
    const int64_t bytes = storages_[from].life.bytes;
    plan_.calls.push_back(
        {.run = [bytes](const Arguments& args) { parallel_copy(args.out(0), args.in(0), bytes); },
         .operands = {from},
         .results = {to},
         .bytes = 2 * bytes});
  }

  void lay_out() {
    std::vector<Lifetime> blocks;
    for (const Storage& storage : storages_) {
      if (storage.port == kInArena) blocks.push_back(storage.life);
    }
    const ArenaLayout layout = pack_arena(blocks);
    plan_.workspace.bytes = layout.bytes;
    auto offset = layout.offsets.begin();
    for (const Storage& storage : storages_) {
      const bool in_arena = storage.port == kInArena;
      plan_.locations.push_back({storage.port, in_arena ? *offset++ : 0});
      std::vector<SizedItem>& items = plan_.workspace.items;
      if (in_arena) items.insert(items.end(), storage.items.begin(), storage.items.end());
    }
  }

  const Function& function_;
  const StatePairs& state_;
  std::vector<Storage> storages_;
  std::unordered_map<Tensor, int, TensorHash> storage_of_;
  std::unordered_map<Tensor, int, TensorHash> last_use_;
  std::vector<std::pair<Tensor, int>> undelivered_;  // Outputs and their ports.
  StoragePlan plan_;
};

}  // namespace

StoragePlan plan_storage(const Function& function, std::vector<Step> steps,
                         const StatePairs& state) {
  return Planner(function, state).plan(std::move(steps));
}

}  // namespace weft::cpu
