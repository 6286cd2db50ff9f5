#include "weft/plan/hlo/kernels.h"

#include "weft/base/text.h"
#include "weft/plan/hlo/fields.h"
#include "weft/plan/hlo/matmuls.h"
#include "weft/plan/operation_work.h"

namespace weft::plan::hlo {
namespace {

double ratio(double part, double whole) { return whole > 0 ? std::min(1.0, part / whole) : 1; }

// Of a gather or a scatter.
double index_vectors(const Instruction& instruction, const Shape& indices) {
  const int64_t axis = parse_integer(instruction.attribute("index_vector_dim")).value_or(-1);
  const bool has_axis = axis >= 0 && axis < std::ssize(indices.sizes);
  return indices.elements /
         static_cast<double>(has_axis ? std::max<int64_t>(1, indices.sizes[axis]) : 1);
}

// A library's last result may be only room to work in.
double workspace_bytes(const Instruction& call) {
  const Shape& result = call.result();
  if (call.opcode != "custom-call" || result.parts.size() < 2) return 0;
  const Shape& last = result.parts.back();
  return (last.type == "u8" || last.type == "s8") && last.sizes.size() == 1 ? last.bytes : 0;
}

// Adds `share` of an inner instruction's work to its fusion's.
void absorb(Kernel& whole, const Kernel& part, double share) {
  Task& work = whole.work;
  work.vector_operations += share * part.work.vector_operations;
  work.indexed_rows += share * part.work.indexed_rows;
  work.products.insert(work.products.end(), part.work.products.begin(), part.work.products.end());
  if (part.work.activity != Activity::kVector) work.activity = part.work.activity;
  if (!part.work.unpriced.empty()) work.unpriced = part.work.unpriced;
  whole.collectives.insert(whole.collectives.end(), part.collectives.begin(),
                           part.collectives.end());
  whole.moves_elements |= part.moves_elements;
  whole.starts_collective |= part.starts_collective;
  whole.ends_collective |= part.ends_collective;
}

// How much of an inner instruction's result its fusion needs. Slices take different parts, and
// other users the same one.
struct Demand {
  double share() const { return std::min(1.0, std::max(whole, sliced)); }

  double whole = 0;
  double sliced = 0;
};

const Instruction* behind_bitcasts(const Instruction* instruction, Budget& budget) {
  for (; instruction->opcode == "bitcast" && !instruction->operands.empty(); budget.spend(1))
    instruction = instruction->operands[0].source;
  return instruction;
}

}  // namespace

bool is_collective(std::string_view opcode) {
  return is_one_of(opcode, {"all-reduce", "all-gather", "reduce-scatter", "all-to-all",
                            "ragged-all-to-all", "collective-permute", "collective-broadcast"});
}

bool is_annotation(const Instruction& instruction) {
  return instruction.opcode == "custom-call" &&
         is_one_of(instruction.target(),
                   {"AllocateBuffer", "CreateBuffer", "Pin", "Unpin", "NopReturnToken",
                    "AssumeGatherIndicesInBound", "GatherScatterIndicesBitpacked", "ConcatBitcast",
                    "AsyncCollectiveStart", "AsyncCollectiveDone"});
}

double traffic_of(const Instruction& instruction, const Kernel& kernel) {
  if (kernel.work.bytes > 0) return kernel.work.bytes;
  // An array that is passed twice is read once.
  std::unordered_map<const Shape*, double> shares;
  double bytes = kernel.written_bytes;
  for (size_t i = 0; i < instruction.operands.size(); ++i) {
    double& read = shares[instruction.operands[i].shape];
    const double more = std::min(1 - read, kernel.read_shares[i]);
    bytes += more * instruction.input(i).bytes;
    read += more;
  }
  return bytes;
}

Kernel KernelReader::kernel_of(const Instruction& instruction) {
  return at_line_of(instruction, [&] {
    budget_.spend(1 + std::ssize(instruction.operands) + instruction.shape.array_count);
    if (instruction.opcode != "fusion" && instruction.opcode != "call") return unfused(instruction);
    const Kernel& kernel = fused(instruction.callee());
    if (kernel.read_shares.size() != instruction.operands.size() ||
        std::ssize(kernel.updated) != instruction.result().array_count)
      fail("{} does not match the computation that it calls", excerpt(instruction.name));
    budget_.spend(std::ssize(kernel.work.products) + std::ssize(kernel.collectives));
    return kernel;
  });
}

Task KernelReader::arithmetic_in(const Instruction& instruction) {
  const std::string_view opcode = instruction.opcode;
  const Shape& result = instruction.result();
  if (opcode == "gather") return {.indexed_rows = index_vectors(instruction, instruction.input(1))};
  if (const std::optional<double> each = operations_per_element(opcode))
    return {.vector_operations = *each * result.elements};
  if (is_collective(opcode) || is_annotation(instruction)) return {};
  if (opcode == "custom-call") {
    for (const Computation* callee : instruction.callees)
      budget_.spend(std::ssize(callee->instructions));
    return library_work(instruction, assumptions_);
  }
  if (opcode == "ragged-dot") assumptions_.insert(kEvenGroups);
  if (is_one_of(opcode, {"dot", "scaled-dot", "ragged-dot"}))
    return matmul_task(dot_matmul(instruction));
  if (opcode == "convolution")
    return matmul_task(
        convolution_matmul(instruction, instruction.input(0), instruction.input(1), result));
  if (opcode == "scatter") {
    const size_t indices = instruction.operands.size() / 2;
    return {.vector_operations = instruction.input(indices + 1).elements,
            .indexed_rows = index_vectors(instruction, instruction.input(indices))};
  }
  if (opcode == "reduce-window") {
    double window = 1;
    for (const int64_t size : integers_in(text_field(instruction.attribute("window"), "size")))
      window = std::min(window * static_cast<double>(size), instruction.input(0).elements);
    return {.vector_operations = window * result.elements};
  }
  if (is_one_of(opcode, {"reduce", "select-and-scatter", "scan"}))
    return {.vector_operations = instruction.input(0).elements * result.array_count};
  if (opcode == "sort" || opcode == "topk")
    return {.vector_operations = kSort * instruction.input(0).elements};
  return {.unpriced = "the operation " + excerpt(opcode)};
}

Kernel KernelReader::unfused(const Instruction& instruction) {
  const Shape& result = instruction.result();
  Kernel kernel = {.work = arithmetic_in(instruction),
                   .read_shares = std::vector<double>(instruction.operands.size(), 1),
                   .written_bytes = result.bytes - workspace_bytes(instruction),
                   .updated = std::vector<int>(result.array_count, -1)};
  kernel.moves_elements =
      !kernel.work.products.empty() ||
      is_one_of(instruction.opcode, {"transpose", "copy", "reverse", "concatenate", "gather", "pad",
                                     "reduce", "reduce-window", "custom-call"});
  if (is_one_of(instruction.opcode, {"slice", "dynamic-slice", "gather"}))
    kernel.read_shares[0] = ratio(result.elements, instruction.input(0).elements);
  if (is_collective(instruction.opcode)) {
    kernel.collectives = {&instruction};
    kernel.written_bytes = 0;
    std::ranges::fill(kernel.read_shares, 0);
  }
  kernel.starts_collective = instruction.target() == "AsyncCollectiveStart";
  kernel.ends_collective = instruction.target() == "AsyncCollectiveDone";
  // These change their first operands in place, and a scatter reads what it adds to.
  const bool is_scatter = instruction.opcode == "scatter";
  if (is_scatter || instruction.opcode == "dynamic-update-slice") {
    kernel.written_bytes = 0;
    for (int i = 0; i < result.array_count; ++i) {
      const Shape& update = instruction.input(is_scatter ? result.array_count + 1 + i : 1);
      const double share = ratio(update.elements, instruction.input(i).elements);
      kernel.updated[i] = i;
      kernel.read_shares[i] = is_scatter ? share : 0;
      kernel.written_bytes += share * instruction.input(i).bytes;
    }
  }
  return kernel;
}

// Works back from the results, to find how much of each value they need.
const Kernel& KernelReader::fused(const Computation& computation) {
  if (const auto found = fused_.find(&computation); found != fused_.end()) return found->second;
  std::vector<Kernel> inner;
  for (const Instruction& instruction : computation.instructions)
    inner.push_back(kernel_of(instruction));

  Kernel whole;
  const Operand& root = computation.root;
  const bool is_tuple = root.source->opcode == "tuple" && root.shape == &root.source->shape;
  std::vector<Demand> demands(inner.size());
  std::vector<bool> is_in_place(inner.size());
  for (const Operand& output : is_tuple ? root.source->operands : std::vector{root}) {
    // Follows a chain of updates back to the array that they change.
    const Instruction* base = behind_bitcasts(output.source, budget_);
    std::vector<int> chain;
    double written = 0;
    while (inner[base->index].updated.size() == 1 && inner[base->index].updated[0] >= 0) {
      budget_.spend(1);
      chain.push_back(base->index);
      written += inner[base->index].written_bytes;
      base = behind_bitcasts(base->operands[inner[base->index].updated[0]].source, budget_);
    }
    const bool updates = base->opcode == "parameter" && !chain.empty();
    for (const int link : chain) is_in_place[link] = updates;
    budget_.spend(output.shape->array_count);
    whole.updated.insert(whole.updated.end(), output.shape->array_count,
                         updates ? static_cast<int>(*parse_integer(base->literal)) : -1);
    // What a collective fusion hands on unchanged is not copied.
    const bool is_handed_on = is_tuple && !updates && chain.empty() &&
                              (base->opcode == "parameter" || is_collective(base->opcode));
    if (is_handed_on) continue;
    whole.written_bytes +=
        updates ? written : output.shape->bytes - workspace_bytes(*output.source);
    demands[output.source->index].whole = 1;
  }

  for (size_t index = inner.size(); index-- > 0;) {
    const Instruction& instruction = computation.instructions[index];
    const Kernel& kernel = inner[index];
    const double share = demands[index].share();
    absorb(whole, kernel, share);
    for (size_t i = 0; i < instruction.operands.size(); ++i) {
      const Operand& operand = instruction.operands[i];
      const bool is_copied = !is_in_place[index] && kernel.updated.size() == 1 &&
                             kernel.updated[0] == static_cast<int>(i);
      double needed = share * (is_copied ? 1 : kernel.read_shares[i]);
      if (instruction.opcode == "broadcast")
        needed = ratio(share * instruction.shape.elements, operand.shape->elements);
      Demand& demand = demands[operand.source->index];
      if (operand.source->opcode == "parameter" && operand.shape != &operand.source->shape) {
        demand.sliced += needed * ratio(operand.shape->bytes, operand.source->shape.bytes);
      } else if (kernel.read_shares[i] < 1) {
        demand.sliced += needed;
      } else {
        demand.whole = std::max(demand.whole, needed);
      }
    }
  }
  for (const Instruction* parameter : computation.parameters)
    whole.read_shares.push_back(demands[parameter->index].share());
  return fused_[&computation] = std::move(whole);
}

}  // namespace weft::plan::hlo
