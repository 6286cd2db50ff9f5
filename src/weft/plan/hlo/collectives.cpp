#include "weft/plan/hlo/collectives.h"

namespace weft::plan::hlo {

void Collectives::begin(const Buffers& tuple, Buffers awaited) {
  if (!tuple.empty()) under_way_[tuple[0]] = std::move(awaited);
}

void Collectives::finish(const Instruction& done, const Buffers& tuple) {
  if (const auto started = under_way_.extract(tuple.empty() ? -1 : tuple[0]))
    stream_.wait_for(started.mapped());
  // Every device runs the same program, so what one receives comes when its own send ends.
  const Instruction& source = *done.operands[0].source;
  if (source.opcode == "recv") stream_.wait_for(sent_[rendezvous_of(source)]);
}

void Collectives::add_message(const Instruction& message, const Buffers& operands,
                              const Buffers& tuple) {
  std::optional<Task> task = message_task(message, groups_, slices_);
  if (!task) return;
  task->reads = operands;
  Buffers awaited = run_aside(std::move(*task), Pass::kOther);
  if (message.opcode == "send") sent_[rendezvous_of(message)] = awaited;
  awaited.insert(awaited.end(), operands.begin(), operands.end());
  begin(tuple, std::move(awaited));
}

void Collectives::add_collectives(const Instruction& instruction, const Kernel& kernel, Task own) {
  constexpr double kOffsetOperations = 1024;  // No more goes into working out a slice's place.
  const Pass pass = pass_of(instruction);
  const Buffers reads = own.reads;
  const Buffers writes = own.writes;
  if (!own.products.empty() || !own.unpriced.empty() || own.vector_operations > kOffsetOperations) {
    stream_.run(std::move(own), pass);
  } else if (kernel.starts_collective) {
    stream_.allocate(writes);
  }
  for (const Instruction* collective : kernel.collectives) {
    Task task = at_line_of(*collective, [&] { return collective_task(*collective, groups_); });
    task.reads = reads;
    const std::string key = fmt::format("{} {} {}", collective->opcode,
                                        collective->attribute("channel_id"), task.bytes);
    if (kernel.starts_collective) {
      spread_.emplace(key, run_aside(std::move(task), pass));
      continue;
    }
    const auto started = spread_.lower_bound(key);
    if (collective != &instruction && started != spread_.end() && started->first == key) {
      if (kernel.ends_collective) stream_.wait_for(spread_.extract(started).mapped());
      continue;
    }
    // The TPU's reduce-scatter is a fusion of an all-reduce and a slice.
    if (task.activity == Activity::kAllReduce && kernel.collectives.size() == 1 &&
        instruction.result().elements < collective->result().elements) {
      task.activity = Activity::kReduceScatter;
      task.name = "reduce-scatter";
    }
    task.writes = writes;
    task.overwrites = task.activity == Activity::kAllReduce ? static_cast<int>(writes.size()) : 0;
    stream_.run(std::move(task), pass);
  }
}

Buffers Collectives::run_aside(Task task, Pass pass) {
  const Stream::Position before = stream_.position();
  stream_.run(std::move(task), pass);
  return stream_.fork_at(before);
}

}  // namespace weft::plan::hlo
