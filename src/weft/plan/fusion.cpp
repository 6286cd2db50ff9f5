#include "weft/plan/fusion.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <unordered_map>

#include "weft/base/error.h"
#include "weft/nn/parameters.h"
#include "weft/shard/passes.h"

namespace weft::plan {
namespace {

// How a value that is not stored would be computed from those that are.
struct Recipe {
  double bytes_read() const {
    double total = 0;
    for (const auto& [value, bytes] : reads) total += bytes;
    return total;
  }

  void add(const Recipe& other, double share = 1) {
    for (const auto& [value, bytes] : other.reads)
      reads[value] = std::max(reads[value], bytes * share);
    for (const auto& [node, count] : other.operations) operations.emplace(node, count * share);
    if (other.product != nullptr) product = other.product;
  }

  std::map<int, double> reads;           // Bytes, by value.
  std::map<int64_t, double> operations;  // By the order of the node.
  const Node* product = nullptr;
};

using Values = std::vector<Value>;

class Fusion {
 public:
  Fusion(const Program& program, const Manner& manner) : manner_(manner) {
    Values inputs;
    for (const std::string& name : program.input_names()) {
      const TensorType& type = program.buffer_types().at(name);
      const bool is_weight = name.starts_with(kParameterGroup + std::string("/"));
      if (is_weight) weight_shapes_.push_back(type.shape);
      const bool is_state = contains(program.output_names(), name);
      inputs.push_back({type.bytes(),
                        program.is_on_host(name) ? Use::kHost
                        : is_weight              ? Use::kWeights
                        : is_state               ? Use::kOptimizer
                                                 : Use::kWorking,
                        true});
    }
    add_body(program.function(), inputs);
  }

  int add_body(const Function& function, const Values& inputs);

  const Manner& manner() const { return manner_; }
  bool is_like_a_weight(const Shape& shape) const {
    return std::ranges::find(weight_shapes_, shape) != weight_shapes_.end();
  }

  Workload workload;

 private:
  const Manner& manner_;
  std::vector<Shape> weight_shapes_;
};

class BodyFusion {
 public:
  BodyFusion(Fusion& whole, const Function& function, const Values& inputs)
      : whole_(whole), manner_(whole.manner()) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      stored_[function.inputs[i]] = static_cast<int>(i);
      body_.values.push_back(inputs[i]);
      ready_.push_back(0);
    }
    const Tensors nodes = schedule(function.outputs);
    count_readers(nodes, function.outputs);
    for (const Tensor& first : nodes) visit(first);
  }

  Body finish() {
    std::vector<size_t> order(turns_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t task) { return turns_[task]; });
    Body sorted = {std::move(body_.values)};
    for (const size_t task : order) sorted.tasks.push_back(std::move(body_.tasks[task]));
    return sorted;
  }

 private:
  // XLA picks layouts so that most changes of order are free.
  bool is_alias(const Node& node) const {
    if (node.is<op::Broadcast>())
      return manner_.is_xla && node.inputs[0].shape().elements() == node.types[0].shape.elements();
    return node.is<op::Reshape, op::Label, op::StopGradient, op::Vary>();
  }

  bool is_fusible(const Node& node) const {
    return node.is<op::Constant, op::Iota, op::DeviceIndex, op::Elementwise, op::Convert,
                   op::Broadcast, op::FoldIn, op::RandomUniform>() ||
           (manner_.is_xla && node.is<op::Slice, op::Split, op::Cut, op::Join>());
  }

  Tensor source(Tensor x) const {
    while (is_alias(x.node())) x = Tensor(x.node().inputs[0]);
    return x;
  }

  void count_readers(const Tensors& nodes, const Tensors& outputs) {
    for (const Tensor& first : nodes) {
      if (is_alias(first.node())) continue;
      TensorSet operands;
      for (const Tensor& operand : first.node().inputs) operands.insert(source(operand));
      for (const Tensor& operand : operands) readers_[operand].push_back(first);
    }
    for (const Tensor& output : outputs) outputs_.insert(source(output));
  }

  void visit(const Tensor& first) {
    const Node& node = first.node();
    if (node.is<op::Input>() || is_alias(node)) return;
    if (const auto* scan = node.as<op::Scan>()) return add_loop(first, *scan);
    if (node.is<op::Barrier>()) return add_barrier(first);
    if (is_fusible(node) || (node.is<op::Dot>() && manner_.fuses_products)) return defer(first);
    add_whole(first);
  }

  Recipe recipe_of(const Tensor& x) {
    const auto found = stored_.find(x);
    if (found == stored_.end()) return deferred_.at(x);
    return {{{found->second, static_cast<double>(x.type().bytes())}}};
  }

  // A task holds one product, and only elementwise work on its whole result can follow that.
  bool may_absorb(const Node& node, const Tensor& operand, const Recipe& so_far) {
    const Recipe own = recipe_of(operand);
    if (own.product != nullptr)
      return so_far.product == nullptr && node.is<op::Elementwise, op::Convert>();
    return !node.is<op::Broadcast, op::Dot>() || own.bytes_read() <= repeatable_bytes(operand);
  }

  // XLA computes a value anew for each of its uses, unless that would read more than this. A
  // product has bandwidth to spare.
  double repeatable_bytes(const Tensor& x) {
    constexpr double kScalars = 1024;
    constexpr double kSlack = 1.05;
    if (!manner_.is_xla) return kScalars;
    const bool feeds_products = std::ranges::all_of(
        readers_[x], [](const Tensor& reader) { return reader.node().is<op::Dot>(); });
    return kScalars + (feeds_products && manner_.fuses_products ? 2 : 1) * kSlack *
                          static_cast<double>(x.type().bytes());
  }

  void defer(const Tensor& first) {
    const Node& node = first.node();
    const Task work = work_of(node, manner_);
    for (int i = 0; i < std::ssize(node.types); ++i) {
      const Tensor result = first.sibling(i);
      Recipe recipe;
      for (const Tensor& input : node.inputs) {
        const Tensor operand = source(input);
        if (!may_absorb(node, operand, recipe)) store(operand);
        const double share = static_cast<double>(result.shape().elements()) /
                             static_cast<double>(operand.shape().elements());
        recipe.add(recipe_of(operand), node.is<op::Dot>() ? 1 : std::min(1.0, share));
      }
      recipe.operations[node.order] = work.vector_operations;
      if (node.is<op::Dot>()) recipe.product = &node;
      const bool is_costly =
          recipe.product != nullptr || recipe.bytes_read() > repeatable_bytes(result);
      deferred_[result] = std::move(recipe);
      if (outputs_.contains(result) ||
          (is_costly && readers_[result].size() > 1 && !stays_in_one_task(result)))
        store(result);
    }
  }

  // Whether XLA's one loop over the elements would take in all of its readers: their paths meet
  // again, with only elementwise work on the way.
  bool stays_in_one_task(const Tensor& x) {
    constexpr size_t kLongest = 64;
    if (!manner_.is_xla || deferred_.at(x).product != nullptr) return false;
    std::map<int64_t, Tensor> frontier = {{x.node().order, x}};
    for (size_t passed = 0; passed < kLongest; ++passed) {
      const Tensor value = frontier.extract(frontier.begin()).mapped();
      if (outputs_.contains(value)) return false;
      for (const Tensor& reader : readers_[value]) {
        if (!reader.node().is<op::Elementwise, op::Convert, op::Join>()) return false;
        frontier.emplace(reader.node().order, reader);
      }
      if (frontier.size() <= 1) return true;
    }
    return false;
  }

  int store(const Tensor& x) {
    if (const auto found = stored_.find(x); found != stored_.end()) return found->second;
    const Recipe recipe = deferred_.at(x);
    const Node& named = recipe.product == nullptr ? x.node() : *recipe.product;
    Task task = work_of(named, manner_);
    task.vector_operations = 0;
    task.overwrites = recipe.product == nullptr ? 1 : 0;
    task.bytes = static_cast<double>(x.type().bytes());
    add(std::move(task), recipe, named.order, {x});
    return stored_.at(x);
  }

  void add_whole(const Tensor& first) {
    const Node& node = first.node();
    Task task = work_of(node, manner_);
    const bool absorbs = manner_.is_xla && node.is<op::Reduce, op::UpdateSlice, op::ScatterAdd>();
    const bool is_update = node.is<op::UpdateSlice, op::ScatterAdd>();
    Recipe recipe;
    double written = 0;
    for (const TensorType& type : node.types) written += static_cast<double>(type.bytes());
    for (const Tensor& input : node.inputs) {
      const Tensor operand = source(input);
      const bool is_updated = is_update && &input == node.inputs.data();
      if (!absorbs || is_updated || recipe_of(operand).product != nullptr) store(operand);
      const bool is_picked_from =
          node.is<op::Gather, op::Slice, op::Split>() && &input == node.inputs.data();
      recipe.add(recipe_of(operand), is_updated ? 0
                                     : is_picked_from
                                         ? written / static_cast<double>(operand.type().bytes())
                                         : 1);
    }
    if (is_update) written = recipe.bytes_read();
    if (is_update || node.is<op::AdamUpdate, op::Rotary, op::GatedActivationGrad>() ||
        task.activity == Activity::kAllReduce)
      task.overwrites = static_cast<int>(node.types.size());
    if (!is_transfer(task.activity)) task.bytes += written;
    add(std::move(task), recipe, node.order, results_of(first));
    // It changes part of something that the body does not own.
    if (is_update && body_.values[stored_.at(source(node.inputs[0]))].bytes == 0)
      body_.values[stored_.at(first)].bytes = 0;
  }

  // It moves nothing. Each result is its operand's value, which it writes so that readers wait.
  void add_barrier(const Tensor& first) {
    const Node& node = first.node();
    Task task = {.name = std::string(op::Barrier::kName)};
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const int value = stored_[first.sibling(i)] = store(source(node.inputs[i]));
      task.reads.push_back(value);
      ready_[value] = node.order;
      if (const std::optional<Use> use = use_between_layers(node, i);
          use && body_.values[value].use != Use::kHost && !body_.values[value].lasts)
        body_.values[value].use = *use;
    }
    task.writes = task.reads;
    body_.tasks.push_back(std::move(task));
    turns_.push_back(node.order);
  }

  // What passes a barrier of the backward pass was kept for it, or is a gradient.
  std::optional<Use> use_between_layers(const Node& barrier, int operand) const {
    if (barrier.provenance.pass == Provenance::Pass::kForward) return std::nullopt;
    Tensor x = source(barrier.inputs[operand]);
    while (x.node().is<op::Barrier>()) x = source(x.node().inputs[x.index()]);
    const Provenance::Pass pass = x.node().provenance.pass;
    if (pass == Provenance::Pass::kRecomputed) return std::nullopt;
    return pass == Provenance::Pass::kForward ? Use::kActivations : Use::kGradients;
  }

  void add_loop(const Tensor& first, const op::Scan& scan) {
    Recipe recipe;
    Values inputs;
    for (const Tensor& operand : first.node().inputs) {
      const int value = store(source(operand));
      recipe.reads[value] = 0;
      inputs.push_back({0, body_.values[value].use});
    }
    Task task = {
        .activity = Activity::kLoop,
        .name = fmt::format("{} {}", scan.reverse ? "backward" : "forward", scan.steps.axis.name),
        .overwrites = scan.carries,
        .body = whole_.add_body(*scan.body, inputs),
        .steps = scan.usual_steps ? std::llround(*scan.usual_steps) : scan.steps.size,
        .idle_steps = scan.steps.axis == kTicks ? scan.steps.size - manner_.pipeline_items : 0};
    for (int i = 0; scan.is_double_buffered && i < scan.carries; ++i) {
      if (!scan.body->outputs[i].node().is<op::UpdateSlice, op::Barrier>())
        task.scratch_bytes += first.node().types[i].bytes();
    }
    add(std::move(task), recipe, first.node().order, results_of(first));
  }

  static Tensors results_of(const Tensor& first) {
    Tensors results;
    for (int i = 0; i < std::ssize(first.node().types); ++i) results.push_back(first.sibling(i));
    return results;
  }

  bool is_on_host(const Tensor& x) const {
    if (const auto* transfer = x.node().as<op::Transfer>()) return transfer->to_host;
    const auto* scan = x.node().as<op::Scan>();
    return scan != nullptr && is_on_host(source(scan->body->outputs[x.index()]));
  }

  Use use_of(const Tensor& x, const Task& task) const {
    if (is_on_host(x)) return Use::kHost;
    if (is_transfer(task.activity)) return Use::kExchanged;
    const auto* scan = x.node().as<op::Scan>();
    if (scan == nullptr)
      return whole_.is_like_a_weight(x.shape()) && !x.node().is<op::Convert>() ? Use::kGradients
                                                                               : Use::kWorking;
    if (whole_.is_like_a_weight(x.shape())) return Use::kGradients;
    return x.index() < scan->carries ? Use::kWorking
           : scan->reverse           ? Use::kGradients
                                     : Use::kActivations;
  }

  // A task runs in its node's turn, or as soon after as its operands are there.
  void add(Task task, const Recipe& recipe, int64_t turn, const Tensors& results) {
    for (const auto& [value, bytes] : recipe.reads) {
      task.reads.push_back(value);
      turn = std::max(turn, ready_[value]);
    }
    if (!is_transfer(task.activity)) task.bytes += recipe.bytes_read();
    for (const auto& [node, count] : recipe.operations) task.vector_operations += count;
    for (const Tensor& result : results) {
      task.writes.push_back(stored_[result] = static_cast<int>(body_.values.size()));
      // An output is written straight into its stack, its carried value or its state.
      body_.values.push_back(
          {outputs_.contains(result) ? 0 : result.type().bytes(), use_of(result, task)});
      ready_.push_back(turn);
    }
    body_.tasks.push_back(std::move(task));
    turns_.push_back(turn);
  }

  Fusion& whole_;
  const Manner& manner_;
  Body body_;
  std::vector<int64_t> turns_;  // By task.
  std::vector<int64_t> ready_;  // The turn in which each value is written.
  TensorSet outputs_;
  std::unordered_map<Tensor, Tensors, TensorHash> readers_;  // Their first results.
  std::unordered_map<Tensor, int, TensorHash> stored_;
  std::unordered_map<Tensor, Recipe, TensorHash> deferred_;
};

int Fusion::add_body(const Function& function, const Values& inputs) {
  const auto index = static_cast<int>(workload.size());
  workload.emplace_back();
  Body body = BodyFusion(*this, function, inputs).finish();
  workload[index] = std::move(body);
  return index;
}

}  // namespace

Workload fuse(const Program& program, const Manner& manner) {
  return Fusion(program, manner).workload;
}

}  // namespace weft::plan
