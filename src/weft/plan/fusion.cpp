#include "weft/plan/fusion.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <unordered_map>

#include "weft/base/error.h"
#include "weft/plan/fusion_rules.h"
#include "weft/plan/gpu_schedule.h"
#include "weft/shard/passes.h"

namespace weft::plan {
namespace {

constexpr int64_t kLastTurn = std::numeric_limits<int64_t>::max();

struct Operands {
  std::vector<Value> values;
  std::set<int> crosswise;  // Those that FusionRules::is_gathered_crosswise() holds of.
};

struct ProgramFusion {
  // `loop` is the one whose body it is, if any.
  int add_body(const Function& function, const Operands& inputs, const op::Scan* loop);

  const Manner& manner;
  ValueUses uses;
  Workload workload;
};

class BodyFusion {
 public:
  BodyFusion(ProgramFusion& whole, const Function& function, const Operands& inputs,
             const op::Scan* loop)
      : whole_(whole),
        manner_(whole.manner),
        flow_(function, manner_),
        rules_(flow_, manner_),
        draft_(inputs.values),
        crosswise_(inputs.crosswise) {
    // A GPU copies a step's slices out of their stacks and into them, unless a fusion does that.
    const bool copies = loop != nullptr && manner_.is_gpu;
    for (int i = 0; i < std::ssize(draft_.values); ++i) {
      const Tensor& input = function.inputs[i];
      if (copies && i >= loop->constants + loop->carries && draft_.values[i].use != Use::kHost) {
        deferred_[input].reads[i] = bytes_of(input);
      } else {
        stored_[input] = i;
      }
    }
    Tensors stacked;
    for (int i = 0; i < std::ssize(function.outputs); ++i) {
      const Tensor output = flow_.source(function.outputs[i]);
      if (copies && i >= loop->carries && !output.node().is<op::Transfer>()) {
        stacked.push_back(output);
      } else {
        in_place_.insert(output);
      }
    }
    for (const Tensor& first : flow_.nodes()) visit(first);
    for (const Tensor& x : stacked)
      draft_.add_copy("copy into a stack", x.type(), recipe_of(x), {}, kLastTurn);
    if (copies) draft_.add({.task = {.name = "loop counter"}, .turn = kLastTurn});
    if (copies && loop->usual_steps)
      draft_.add({.task = {.name = "loop condition"}, .turn = kLastTurn});
  }

  Body finish() {
    std::vector<Kernel> kernels = draft_.take_kernels();
    if (manner_.is_gpu) schedule_for_gpu(kernels, draft_.values);
    Body body = {std::move(draft_.values)};
    for (Kernel& kernel : kernels) body.tasks.push_back(task_of(std::move(kernel)));
    return body;
  }

 private:
  double bytes_of(const Tensor& x) const { return static_cast<double>(flow_.bytes_of(x)); }

  void visit(const Tensor& first) {
    const Node& node = first.node();
    if (const auto* scan = node.as<op::Scan>()) return add_loop(first, *scan);
    if (node.is<op::Barrier>()) return add_barrier(first);
    if (!crosswise_.empty() && FusionRules::needs_own_layout(node)) {
      for (const Tensor& input : node.inputs) straighten(flow_.source(input), node.order);
    }
    if (!rules_.is_fusible(first)) return add_whole(first);
    if (manner_.is_gpu && node.is<op::Dot>())
      epilogue_ends_.insert(rules_.epilogue_of(first).back());
    for (const Tensor& result : results_of(first)) defer(result);
  }

  void straighten(const Tensor& x, int64_t turn) {
    if (!stored_.contains(x) || !crosswise_.contains(stored_.at(x))) return;
    stored_[x] = draft_.add_copy("transpose", x.type(), recipe_of(x),
                                 {flow_.bytes_of(x), Use::kCommunication}, turn);
  }

  Recipe recipe_of(const Tensor& x) const {
    const auto found = stored_.find(x);
    if (found == stored_.end()) return deferred_.at(x);
    return {{{found->second, bytes_of(x)}}};
  }

  // A task holds one matmul, and only elementwise work on its whole result can follow that.
  bool may_absorb(const Node& node, const Tensor& operand, const Recipe& so_far) const {
    const Recipe own = recipe_of(operand);
    if (own.product != nullptr)
      return so_far.product == nullptr && node.is<op::Elementwise, op::Convert>();
    // A GPU's matmul can slice or widen an operand, and no more.
    if (manner_.is_gpu && node.is<op::Dot>())
      return operand.node().is<op::Input, op::Slice, op::Cut, op::Convert>() &&
             own.reads.size() == 1 && own.bytes_read() <= bytes_of(operand);
    return !node.is<op::Broadcast, op::Dot>() ||
           own.bytes_read() <= rules_.repeatable_bytes(operand);
  }

  void defer(const Tensor& result) {
    const Node& node = result.node();
    Recipe recipe;
    for (const Tensor& input : node.inputs) {
      const Tensor operand = flow_.source(input);
      const bool is_table = node.is<op::Gather>() && &input == node.inputs.data();
      if (is_table || !may_absorb(node, operand, recipe)) store(operand);
      const double share = static_cast<double>(result.shape().elements()) /
                           static_cast<double>(operand.shape().elements());
      recipe.add(recipe_of(operand), is_table             ? share
                                     : node.is<op::Dot>() ? 1
                                                          : std::min(1.0, share));
    }
    const Task work = work_of(node, manner_);
    recipe.steps[node.order] = {work.vector_operations, work.indexed_rows};
    if (node.is<op::Dot>()) recipe.product = &node;
    if (const auto* elementwise = node.as<op::Elementwise>())
      recipe.has_tanh |= manner_.is_gpu && elementwise->fn == Fn::kTanh;
    const bool is_costly = recipe.has_tanh || recipe.bytes_read() > rules_.repeatable_bytes(result);
    const bool is_worth_storing =
        flow_.readers(result).size() > 1 &&
        (recipe.product != nullptr || (is_costly && !rules_.stays_in_one_kernel(result)));
    deferred_[result] = std::move(recipe);
    if (in_place_.contains(result) || epilogue_ends_.contains(result)) {
      store(result);
    } else if (is_worth_storing) {
      store_narrow(result);
    }
  }

  // XLA stores what is to be widened, and each reader widens it.
  void store_narrow(const Tensor& x) {
    const Tensor narrow = x.node().is<op::Convert>() ? flow_.source(x.node().inputs[0]) : x;
    if (manner_.is_xla && bytes_of(narrow) < bytes_of(x)) {
      store(narrow);
      deferred_[x] = recipe_of(narrow);
    } else {
      store(x);
    }
  }

  int store(const Tensor& x) {
    if (const auto found = stored_.find(x); found != stored_.end()) return found->second;
    Kernel kernel = {.recipe = deferred_.at(x)};
    const Node* matmul = kernel.recipe.product;
    const Node& named = matmul == nullptr ? x.node() : *matmul;
    kernel.task = work_of(named, manner_);
    if (named.is<op::Input>()) kernel.task.name = "copy out of a stack " + x.type().to_string();
    kernel.task.vector_operations = kernel.task.indexed_rows = 0;
    kernel.task.overwrites = matmul == nullptr ? 1 : 0;
    kernel.task.bytes = bytes_of(x);
    kernel.turn = named.is<op::Input>() ? 0 : named.order;
    kernel.waits = rules_.waits_for_its_reader(named);
    kernel.reads_a_part = named.is<op::Slice, op::Cut>();
    kernel.elements = matmul == nullptr ? x.shape().elements() : 0;
    add(std::move(kernel), {x});
    return stored_.at(x);
  }

  // The CPU's matmuls read float32 weights, and so no bfloat16 copy is made.
  bool rounds_while_packing(const Node& node, const Tensor& input) const {
    if (manner_.is_xla || !node.is<op::Dot, op::GroupedDot, op::CrossEntropy>() ||
        &input != &node.inputs[1] || input.dtype() != DType::kBFloat16)
      return false;
    const Node& source = flow_.source(input).node();
    return source.is<op::Convert>() && flow_.source(source.inputs[0]).node().is<op::Input>();
  }

  void add_whole(const Tensor& first) {
    const Node& node = first.node();
    Kernel kernel = {.task = work_of(node, manner_), .turn = node.order};
    Task& task = kernel.task;
    const bool absorbs = manner_.is_xla && node.is<op::Reduce, op::UpdateSlice, op::ScatterAdd>();
    const bool is_update = node.is<op::UpdateSlice, op::ScatterAdd>();
    double written = 0;
    for (const TensorType& type : node.types) written += static_cast<double>(type.bytes());
    for (const Tensor& input : node.inputs) {
      const Tensor operand = flow_.source(input);
      const bool is_updated = is_update && &input == node.inputs.data();
      const bool is_absorbed = absorbs || rounds_while_packing(node, input);
      if (!is_absorbed || is_updated || recipe_of(operand).product != nullptr) store(operand);
      const bool is_picked_from =
          node.is<op::Gather, op::Slice, op::Split>() && &input == node.inputs.data();
      kernel.recipe.add(recipe_of(operand), is_updated       ? 0
                                            : is_picked_from ? written / bytes_of(operand)
                                                             : 1);
    }
    if (manner_.is_gpu) rules_.describe_for_gpu(first, kernel);
    if (manner_.is_gpu && node.is<op::RaggedAllToAll>())
      draft_.add_zero_fill(node.types[0], kernel);
    if (is_update) written = kernel.recipe.bytes_read();
    if (is_update || node.is<op::AdamUpdate, op::Rotary, op::GatedActivationGrad>() ||
        task.activity == Activity::kAllReduce)
      task.overwrites = static_cast<int>(node.types.size());
    if (!is_transfer(task.activity)) task.bytes += written;
    add(std::move(kernel), results_of(first));
    // It changes part of something that the body does not own.
    if (is_update && draft_.values[stored_.at(flow_.source(node.inputs[0]))].bytes == 0)
      draft_.values[stored_.at(first)].bytes = 0;
  }

  // It moves nothing. Each result is its operand's value, which it writes so that readers wait.
  void add_barrier(const Tensor& first) {
    const Node& node = first.node();
    Kernel kernel = {.task = {.name = std::string(op::Barrier::kName)}, .turn = node.order};
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const int value = stored_[first.sibling(i)] = store(flow_.source(node.inputs[i]));
      kernel.recipe.reads[value] = 0;
      kernel.task.writes.push_back(value);
      if (const std::optional<Use> use = ValueUses::between_layers(node, i, flow_);
          use && draft_.values[value].use != Use::kHost && !draft_.values[value].lasts)
        draft_.values[value].use = *use;
    }
    draft_.add(std::move(kernel));
  }

  void add_loop(const Tensor& first, const op::Scan& scan) {
    const Node& node = first.node();
    Kernel kernel = {.turn = node.order, .is_fence = scan.reverse && scan.carries > 0};
    Operands inputs;
    for (const Tensor& operand : node.inputs) {
      const int value = store(flow_.source(operand));
      kernel.recipe.reads[value] = 0;
      if (crosswise_.contains(value)) inputs.crosswise.insert(std::ssize(inputs.values));
      inputs.values.push_back({0, draft_.values[value].use});
    }
    for (int i = scan.carries; manner_.is_gpu && i < std::ssize(node.types); ++i) {
      if (whole_.uses.of_result(first.sibling(i), Activity::kLoop, flow_) != Use::kHost)
        draft_.add_zero_fill(node.types[i], kernel);
    }
    kernel.task = {
        .activity = Activity::kLoop,
        .name = fmt::format("{} {}", scan.reverse ? "backward" : "forward", scan.steps.axis.name),
        .overwrites = scan.carries,
        .body = whole_.add_body(*scan.body, inputs, &scan),
        .steps = scan.usual_steps ? std::llround(*scan.usual_steps) : scan.steps.size,
        .idle_steps = scan.steps.axis == kTicks ? scan.steps.size - manner_.pipeline_items : 0};
    for (int i = 0; scan.is_double_buffered && i < scan.carries; ++i) {
      if (!scan.body->outputs[i].node().is<op::UpdateSlice, op::Barrier>())
        kernel.task.scratch_bytes += node.types[i].bytes();
    }
    add(std::move(kernel), results_of(first));
  }

  static Tensors results_of(const Tensor& first) {
    Tensors results;
    for (int i = 0; i < std::ssize(first.node().types); ++i) results.push_back(first.sibling(i));
    return results;
  }

  void add(Kernel kernel, const Tensors& results) {
    for (const Tensor& result : results) {
      stored_[result] =
          draft_.add_value({in_place_.contains(result) ? 0 : flow_.bytes_of(result),
                            whole_.uses.of_result(result, kernel.task.activity, flow_)});
      kernel.task.writes.push_back(stored_[result]);
      if (rules_.is_gathered_crosswise(result)) crosswise_.insert(stored_[result]);
    }
    draft_.add(std::move(kernel));
  }

  ProgramFusion& whole_;
  const Manner& manner_;
  const Dataflow flow_;
  const FusionRules rules_;
  BodyDraft draft_;
  std::set<int> crosswise_;
  TensorSet in_place_;  // Outputs that are written straight into a stack, a carry or the state.
  TensorSet epilogue_ends_;
  std::unordered_map<Tensor, int, TensorHash> stored_;
  std::unordered_map<Tensor, Recipe, TensorHash> deferred_;
};

int ProgramFusion::add_body(const Function& function, const Operands& inputs,
                            const op::Scan* loop) {
  const auto index = static_cast<int>(workload.size());
  workload.emplace_back();
  Body body = BodyFusion(*this, function, inputs, loop).finish();
  workload[index] = std::move(body);
  return index;
}

}  // namespace

Workload fuse(const Program& program, const Manner& manner) {
  ProgramFusion fusion = {manner, ValueUses(program)};
  fusion.add_body(
      manner.is_gpu ? with_single_steps_inlined(program.function()) : program.function(),
      {fusion.uses.inputs()}, nullptr);
  return std::move(fusion.workload);
}

}  // namespace weft::plan
