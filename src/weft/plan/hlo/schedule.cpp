#include "weft/plan/hlo/schedule.h"

#include "weft/base/text.h"
#include "weft/plan/hlo/collectives.h"
#include "weft/plan/hlo/cpu_costs.h"
#include "weft/plan/hlo/fields.h"
#include "weft/plan/operation_work.h"

namespace weft::plan::hlo {
namespace {

constexpr double kMaxTrips = 1e12;  // Of a loop and those around it.
constexpr double kMaxTotalBytes = 1e18;

// What all of a module's bodies share.
struct Reading {
  Reading(const Module& whole, const Placement& placement, Assumptions& assumed)
      : module(whole), is_tpu(placement.platform == "tpu"), assumptions(assumed) {
    if (placement.is_measured_cpu) cpu_costs.emplace(budget);
    if (placement.slices > 1)
      slices.digits = {{placement.slices, module.devices() / placement.slices}};
  }

  // A rough measure of a computation's time, by which to choose a branch.
  double weight_of(const Computation& computation) {
    constexpr double kFlopsPerByte = 200;
    if (const auto found = weights.find(&computation); found != weights.end()) return found->second;
    double weight = 0;
    for (const Instruction& step : computation.instructions) {
      if (is_one_of(step.opcode, {"while", "call", "conditional"})) {
        double inner = 0;
        for (const Computation* callee : step.callees) {
          inner = std::max(inner, weight_of(*callee));
          if (with_unpriced.contains(callee)) with_unpriced.insert(&computation);
        }
        const std::optional<double> trips = step.opcode == "while" ? trip_count(step) : 1.0;
        if (!trips) with_unpriced.insert(&computation);
        weight += inner * trips.value_or(1);
      } else if (!is_one_of(step.opcode, {"parameter", "tuple", "bitcast", "constant"})) {
        const Kernel kernel = kernels.kernel_of(step);
        if (!kernel.work.unpriced.empty()) with_unpriced.insert(&computation);
        weight +=
            step.shape.bytes + traffic_of(step, kernel) + flops_of(kernel.work) / kFlopsPerByte;
      }
    }
    return weights[&computation] = weight;
  }

  const Module& module;
  bool is_tpu;
  Assumptions& assumptions;
  DeviceGroup slices;
  Budget budget;
  GroupReader groups{module, budget};
  KernelReader kernels{budget, assumptions};
  std::set<const Computation*> with_unpriced;  // Of those that have been weighed.
  std::optional<CpuCosts> cpu_costs;
  std::unordered_map<const Computation*, double> weights;
  double total_bytes = 0;
  Workload workload;
};

using Arguments = std::vector<Buffers>;

Buffers joined(const Arguments& arguments) {
  Buffers all;
  for (const Buffers& some : arguments) all.insert(all.end(), some.begin(), some.end());
  return all;
}

Buffers part_of(const Buffers& whole, int first, int count) {
  if (first + count > std::ssize(whole)) fail("a shape does not match the value that it is given");
  return {whole.begin() + first, whole.begin() + first + count};
}

// Reads the entry computation or a loop's body, with the calls in it inlined.
class BodyReader {
 public:
  BodyReader(Reading& whole, double trips)
      : whole_(whole), trips_(trips), index_(whole.workload.size()), stream_(whole.budget) {
    whole.workload.emplace_back();
  }

  void read_entry() {
    const Computation& entry = *whole_.module.entry;
    const std::vector<Use> uses = parameter_uses(whole_.module);
    Arguments arguments;
    for (size_t i = 0; i < uses.size(); ++i) {
      for (const int value : arguments.emplace_back(fresh(entry.parameters[i]->shape, uses[i])))
        stream_.value(value).lasts = true;
    }
    const Buffers results = inline_call(entry, arguments);
    const std::vector<bool> is_donated = donated_results(whole_.module);
    for (size_t i = 0; i < results.size(); ++i) {
      Value& result = stream_.value(results[i]);
      if (is_donated[i] && !result.lasts) result.bytes = 0;
      result.lasts = true;
    }
    whole_.workload[index_] = stream_.finish();
  }

  // The state belongs to the body around the loop, and each trip writes it in place.
  int read_loop(const Instruction& loop) {
    Buffers state(loop.shape.array_count);
    for (int& value : state) value = stream_.add_value({});
    if (!mentions(loop.attribute("backend_config"), "known_trip_count"))
      inline_call(loop.callee(1), {state});
    for (const int value : inline_call(loop.callee(0), {state})) stream_.value(value).bytes = 0;
    whole_.workload[index_] = stream_.finish();
    return static_cast<int>(index_);
  }

 private:
  Buffers inline_call(const Computation& computation, const Arguments& arguments) {
    if (arguments.size() != computation.parameters.size())
      fail("a computation is called with the wrong number of operands");
    Arguments results;
    const auto buffers_of = [&](const Operand& operand) {
      whole_.budget.spend(1 + operand.shape->array_count);
      return part_of(results[operand.source->index], operand.first_array,
                     operand.shape->array_count);
    };
    for (const Instruction& instruction : computation.instructions) {
      results.push_back(at_line_of(instruction, [&] {
        whole_.budget.spend(1 + instruction.shape.array_count + instruction.text_bytes / 64);
        if (instruction.opcode == "parameter")
          return part_of(arguments[*parse_integer(instruction.literal)], 0,
                         instruction.shape.array_count);
        Arguments in;
        for (const Operand& operand : instruction.operands) in.push_back(buffers_of(operand));
        return instruction.is_start ? start(instruction, in) : perform(instruction, in);
      }));
    }
    return buffers_of(computation.root);
  }

  // A start's tuple holds its result. Its other arrays stand for whatever its done must wait for.
  Buffers start(const Instruction& instruction, const Arguments& in) {
    const Stream::Position before = stream_.position();
    whole_.budget.spend(std::ssize(before));
    const bool is_blocking =
        text_field(instruction.attribute("backend_config"), "is_sync") == "true";
    const bool was_aside = std::exchange(is_aside_, true);
    const Buffers result = part_of(perform(instruction, in), 0, instruction.result().array_count);
    is_aside_ = was_aside;
    Buffers tuple(instruction.shape.array_count, stream_.add_value({}));
    std::ranges::copy(result, tuple.begin() + instruction.first_result());
    if (is_blocking) return tuple;
    // The operands live until the done.
    Buffers awaited = stream_.position() == before ? Buffers() : stream_.fork_at(before);
    for (const Buffers& operand : in) awaited.insert(awaited.end(), operand.begin(), operand.end());
    collectives_.begin(tuple, std::move(awaited));
    return tuple;
  }

  Buffers finish(const Instruction& done, const Arguments& in) {
    const Shape& tuple = done.input(0);
    collectives_.finish(done, in[0]);
    const Instruction& source = *done.operands[0].source;
    const int count = done.shape.array_count;
    if (source.is_start || source.opcode == "recv")
      return part_of(in[0], source.first_result(), count);
    // It came through a loop or an update.
    const bool is_second = tuple.parts.size() > 1 && tuple.parts[1].array_count == count &&
                           tuple.parts[1].bytes == done.shape.bytes;
    return part_of(in[0], is_second ? tuple.parts[1].first_in_tuple : 0, count);
  }

  Buffers perform(const Instruction& instruction, const Arguments& in) {
    const std::string_view opcode = instruction.opcode;
    if (is_one_of(opcode,
                  {"tuple", "bitcast", "opt-barrier", "add-dependency", "domain", "update"}))
      return joined(in);
    if (opcode == "done") return finish(instruction, in);
    if (opcode == "call") return inline_call(instruction.callee(), in);
    if (opcode == "while") return add_loop(instruction, joined(in));
    if (opcode == "conditional") return add_branch(instruction, in);
    if (opcode == "send" || opcode == "recv") return add_message(instruction, joined(in));
    if (opcode == "constant" || opcode == "after-all" || is_annotation(instruction)) {
      const bool is_same = in.size() == 1 && std::ssize(in[0]) == instruction.result().array_count;
      return is_same ? in[0] : unwritten(fresh(instruction.result(), Use::kWorking));
    }
    return add_kernel(instruction, in);
  }

  Buffers add_loop(const Instruction& loop, const Buffers& state) {
    const std::optional<double> known = trip_count(loop);
    const double trips = known.value_or(1);
    if (trips < 0 || trips * trips_ > kMaxTrips || trips > kMaxTrips)
      fail("a loop, with those around it, must make from 0 to {} trips", kMaxTrips);
    const std::string name = excerpt(loop.name);
    const int body = BodyReader(whole_, std::max(1.0, trips) * trips_).read_loop(loop);
    Task task = {.activity = Activity::kLoop,
                 .name = name,
                 .reads = state,
                 .writes = state,
                 .body = body,
                 .steps = static_cast<int64_t>(trips)};
    if (!known)
      task.unpriced = fmt::format("the loop {}, of unknown length and counted once", name);
    stream_.run(std::move(task), pass_of(loop));
    return state;
  }

  Buffers add_branch(const Instruction& conditional, const Arguments& in) {
    whole_.assumptions.insert("Each conditional is taken to run its costliest branch.");
    size_t costliest = 0;
    for (size_t i = 1; i < conditional.callees.size(); ++i) {
      if (whole_.weight_of(conditional.callee(i)) > whole_.weight_of(conditional.callee(costliest)))
        costliest = i;
    }
    conditional.input(conditional.callees.size());
    // What cannot be priced may be the costliest after all.
    for (size_t i = 0; i < conditional.callees.size(); ++i) {
      if (i != costliest && whole_.with_unpriced.contains(&conditional.callee(i)))
        inline_call(conditional.callee(i), {in[1 + i]});
    }
    return inline_call(conditional.callee(costliest), {in[1 + costliest]});
  }

  Buffers add_message(const Instruction& message, const Buffers& in) {
    Buffers tuple = message.opcode == "send"
                        ? Buffers(message.shape.array_count, stream_.add_value({}))
                        : unwritten(fresh(message.shape, Use::kCommunication));
    collectives_.add_message(message, in, tuple);
    return tuple;
  }

  Buffers add_kernel(const Instruction& instruction, const Arguments& in) {
    const Kernel kernel = whole_.kernels.kernel_of(instruction);
    Buffers results = results_of(instruction, kernel, in);
    const Pass pass = pass_of(instruction);
    const std::optional<Task> copy = host_copy_task(instruction, kernel);
    // A TPU prefetches into its small memories beside other work. The reader pays for the bytes.
    if (whole_.is_tpu && is_aside_ && !copy && is_one_of(instruction.opcode, {"copy", "slice"}))
      return unwritten(results);

    Task task = copy ? *copy : kernel.work;
    if (!copy) {
      task.bytes = traffic_of(instruction, kernel);
      if (whole_.cpu_costs) whole_.cpu_costs->add_to(task, instruction);
      if (task.name.empty())
        task.name =
            excerpt(instruction.name) + ' ' + instruction.result().first_array().to_string();
      task.overwrites = kernel.moves_elements ? 0 : static_cast<int>(results.size());
    }
    task.reads = joined(in);
    task.writes = results;
    if (kernel.collectives.empty()) {
      stream_.run(std::move(task), pass);
    } else {
      collectives_.add_collectives(instruction, kernel, std::move(task));
    }
    return results;
  }

  Buffers results_of(const Instruction& instruction, const Kernel& kernel, const Arguments& in) {
    const bool is_received = !kernel.collectives.empty() && kernel.work.products.empty();
    Buffers results =
        fresh(instruction.result(), is_received ? Use::kCommunication : Use::kWorking);
    for (size_t i = 0; i < results.size(); ++i) {
      if (kernel.updated[i] >= 0) results[i] = part_of(in[kernel.updated[i]], 0, 1)[0];
    }
    for (const Alias& alias : declared_aliases(instruction))
      results[alias.result_array] = in[alias.operand][alias.operand_array];
    if (instruction.opcode == "ragged-all-to-all" && in.size() > 1) return in[1];
    return results;
  }

  Buffers fresh(const Shape& shape, Use use) {
    Buffers buffers;
    for (const Shape* array : shape.arrays()) {
      const bool is_on_host = array->memory_space == kHostSpace;
      // A TPU's other spaces are its small memories.
      const bool counts = !whole_.is_tpu || is_on_host || array->memory_space == 0;
      if ((whole_.total_bytes += array->bytes) > kMaxTotalBytes)
        fail("the module's arrays have over {} bytes in all", kMaxTotalBytes);
      buffers.push_back(stream_.add_value(
          {counts ? static_cast<int64_t>(array->bytes) : 0, is_on_host ? Use::kHost : use}));
    }
    return buffers;
  }

  Buffers unwritten(Buffers buffers) {
    stream_.allocate(buffers);
    return buffers;
  }

  Reading& whole_;
  double trips_;
  size_t index_;
  Stream stream_;
  Collectives collectives_{stream_, whole_.groups, whole_.slices};
  bool is_aside_ = false;  // Within an asynchronous operation.
};

}  // namespace

Workload workload_of(const Module& module, const Placement& placement, Assumptions& assumptions) {
  Reading reading(module, placement, assumptions);
  BodyReader(reading, 1).read_entry();
  return std::move(reading.workload);
}

}  // namespace weft::plan::hlo
