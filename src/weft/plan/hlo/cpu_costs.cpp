#include "weft/plan/hlo/cpu_costs.h"

#include <numeric>
#include <set>

#include "weft/plan/hlo/buffers.h"
#include "weft/plan/hlo/fields.h"
#include "weft/plan/operation_work.h"

namespace weft::plan::hlo {
namespace {

// A walk through an array: the axis that advances, and by how many places.
struct AxisWalk {
  int64_t axis;
  int64_t step;
  auto operator<=>(const AxisWalk&) const = default;
};

// In elements, by axis.
Sizes strides_of(const Shape& shape) {
  Sizes order = shape.innermost_first;
  if (order.size() != shape.sizes.size()) {
    order.resize(shape.sizes.size());
    std::iota(order.rbegin(), order.rend(), 0);
  }
  Sizes strides(order.size());
  int64_t stride = 1;
  for (const int64_t axis : order) {
    const int64_t size = shape.size(axis);
    strides[axis] = stride;
    stride *= size;
  }
  return strides;
}

// The axis along which a stride in memory moves. Nothing if the array has one element or none.
std::optional<AxisWalk> walk_with(const Shape& shape, int64_t stride) {
  if (shape.is_tuple() || shape.elements < 2 || static_cast<double>(stride) >= shape.elements)
    return std::nullopt;
  const Sizes strides = strides_of(shape);
  std::optional<AxisWalk> walk;
  for (int64_t axis = 0; axis < std::ssize(strides); ++axis) {
    if (shape.sizes[axis] > 1 && strides[axis] > 0 && strides[axis] <= stride &&
        (!walk || strides[axis] > strides[walk->axis]))
      walk = {axis, stride / strides[axis]};
  }
  return walk;
}

// The stride at which `user` reads `operand` while its own result advances by `stride`. 0 if it
// stays on one element, or if that cannot be told.
int64_t stride_into(const Instruction& user, const Shape& operand, int64_t stride) {
  if (is_one_of(user.opcode, {"bitcast", "reshape"})) return stride;
  const std::optional<AxisWalk> walk = walk_with(user.shape, stride);
  if (!walk || operand.is_tuple() || operand.elements < 2) return 0;
  int64_t axis = walk->axis;
  if (user.opcode == "transpose" || user.opcode == "broadcast") {
    const Sizes axes = integers_in(user.attribute("dimensions"));
    const int64_t place = std::ranges::find(axes, axis) - axes.begin();
    if (place == std::ssize(axes) || axis >= std::ssize(user.shape.sizes)) return 0;
    axis = user.opcode == "broadcast" ? place : axis < std::ssize(axes) ? axes[axis] : -1;
  } else if (operand.sizes.size() != user.shape.sizes.size() || user.opcode == "gather") {
    return 0;
  }
  if (axis < 0 || axis >= std::ssize(operand.sizes) || walk->step >= operand.sizes[axis]) return 0;
  return strides_of(operand)[axis] * walk->step;
}

// What a loop writes, in the order in which it writes it.
const Instruction& written_by(const Computation& fusion) {
  const Instruction& root = *fusion.root.source;
  const size_t part = root.opcode == "dynamic-update-slice" ? 1 : 0;
  return is_one_of(root.opcode, {"dynamic-update-slice", "tuple"}) && part < root.operands.size()
             ? *root.operands[part].source
             : root;
}

// In bytes: of each operand that the loop's innermost index does not read in order.
Sizes crossing_strides(const Computation& fusion, Budget& budget) {
  std::vector<std::set<int64_t>> strides(fusion.instructions.size());
  strides[written_by(fusion).index] = {1};
  Sizes crossing;
  for (auto user = fusion.instructions.rbegin(); user != fusion.instructions.rend(); ++user) {
    for (const int64_t stride : strides[user->index]) {
      budget.spend((1 + std::ssize(user->operands)) * (1 + user->text_bytes / 256));
      if (user->opcode == "parameter" && stride > 1 && walk_with(user->shape, stride))
        crossing.push_back(stride * std::max<int64_t>(1, user->shape.bits / 8));
      for (const Operand& operand : user->operands) {
        if (const int64_t inner = stride_into(*user, *operand.shape, stride); inner > 0)
          strides[operand.source->index].insert(inner);
      }
    }
  }
  return crossing;
}

bool only_moves(const Instruction& inner) {
  return is_one_of(inner.opcode,
                   {"parameter", "transpose", "copy", "bitcast", "reshape", "convert"});
}

// XLA tiles a transpose that does nothing else. With arithmetic fused in, it writes in order and
// reads one element of each row in turn.
void add_crossing_reads(const Computation& fusion, Budget& budget, Task& task) {
  constexpr double kTiledOperations = 3;
  constexpr int64_t kPage = 4096;
  // With fewer rows under way, the caches still hold them however they collide.
  constexpr double kRowsThatThrash = 1536;
  const Shape& result = written_by(fusion).shape;
  const std::optional<AxisWalk> inner = walk_with(result, 1);
  if (!inner) return;
  const Sizes strides = crossing_strides(fusion, budget);
  const auto streams = static_cast<double>(strides.size());
  if (std::ranges::all_of(fusion.instructions, only_moves)) {
    task.vector_operations += kTiledOperations * streams * result.elements;
    return;
  }
  task.strided_reads += streams * result.elements;
  const double rows = streams * static_cast<double>(result.sizes[inner->axis]);
  // The more of a page that a stride is a multiple of, the fewer of a cache's sets it can use.
  for (const int64_t stride : strides) {
    task.aliased_reads += result.elements * std::min(1.0, rows / kRowsThatThrash) *
                          static_cast<double>(std::gcd(stride, kPage)) / kPage;
  }
}

// Outside a library, a windowed sum adds one element at a time, and rounds each sum if it is
// narrow.
void add_scalar_sums(const Instruction& instruction, Task& task) {
  if (instruction.opcode != "reduce-window") return;
  const bool rounds = !instruction.callees.empty() && instruction.callee().instructions.size() > 3;
  task.strided_reads += (rounds ? 3 : 0.6) * instruction.input(0).elements;
}

bool is_library_call(const Instruction& instruction) {
  return instruction.target().starts_with("__onednn") ||
         (instruction.opcode == "fusion" && instruction.attribute("kind") == "kCustom");
}

Task extra_work_of(const Instruction& instruction, Budget& budget) {
  Task task;
  if (is_library_call(instruction)) return task;
  if (instruction.opcode == "fusion") {
    add_crossing_reads(instruction.callee(), budget, task);
    for (const Instruction& inner : instruction.callee().instructions) {
      add_scalar_sums(inner, task);
      // Each is one instruction here, and no polynomial.
      if (is_one_of(inner.opcode, {"divide", "sqrt", "rsqrt"}))
        task.vector_operations -= (kTranscendental - 2) * inner.shape.elements;
    }
  }
  add_scalar_sums(instruction, task);
  task.threads = 1;
  for (const int64_t parts :
       list_field(instruction.attribute("backend_config"), "outer_dimension_partitions"))
    task.threads = std::clamp(task.threads * static_cast<double>(parts), 1.0, 1e6);
  return task;
}

}  // namespace

void CpuCosts::add_to(Task& task, const Instruction& instruction) {
  // A library packs a matmul's operands before it multiplies, the right one with most care. This is
  // what slows a narrow one.
  constexpr double kPerLeft = 4;
  constexpr double kPerRight = 8;
  constexpr double kPerResult = 1.5;
  for (const Matmul& product : task.products) {
    const auto rows = static_cast<double>(product.rows);
    const auto columns = static_cast<double>(product.columns);
    const auto depth = static_cast<double>(product.depth);
    task.vector_operations += product.count * (depth * (kPerLeft * rows + kPerRight * columns) +
                                               kPerResult * rows * columns);
  }
  if (!task.products.empty()) return;
  // A small kernel finds some of its operands still in the last level of cache.
  constexpr double kCachedBytes = 32 << 20;
  constexpr double kSavedByCache = 0.4;
  task.bytes -= kSavedByCache * std::min(task.bytes, kCachedBytes);
  auto extra = extras_.find(&instruction);
  if (extra == extras_.end())
    extra = extras_.emplace(&instruction, extra_work_of(instruction, budget_)).first;
  task.vector_operations = std::max(0.0, task.vector_operations + extra->second.vector_operations);
  task.strided_reads = extra->second.strided_reads;
  task.aliased_reads = extra->second.aliased_reads;
  task.threads = extra->second.threads;
}

bool has_matmul_library(const Module& module) {
  return std::ranges::any_of(module.instructions, [](const Instruction* call) {
    if (!is_library_call(*call)) return false;
    return mentions(call->target(), "matmul") ||
           (!call->callees.empty() &&
            std::ranges::count(call->callee().instructions, "dot", &Instruction::opcode) > 0);
  });
}

Task page_faults_of(const Module& module, double total_bytes) {
  // glibc maps a block of this size anew each time. It keeps smaller ones once they are freed, but
  // trims its heap of most of a step's results.
  constexpr double kAlwaysMapped = 32 << 20;
  constexpr double kTrimmed = 0.75;
  double temporaries = total_bytes;
  for (const Instruction* parameter : module.entry->parameters)
    temporaries -= parameter->shape.bytes;
  Task task = {.name = "page faults in the step's new buffers"};
  const std::vector<bool> is_donated = donated_results(module);
  for (size_t i = 0; const Shape* result : module.entry->root.shape->arrays()) {
    if (is_donated[i++]) continue;
    temporaries -= result->bytes;
    task.fresh_bytes += result->bytes * (result->bytes >= kAlwaysMapped ? 1 : kTrimmed);
  }
  if (temporaries >= kAlwaysMapped) task.fresh_bytes += temporaries;
  return task;
}

}  // namespace weft::plan::hlo
