#include "support/learning.h"

#include "weft/base/error.h"
#include "weft/checkpoint/blocks.h"
#include "weft/nn/axes.h"

namespace weft::testing {
Batch batch_of(const std::vector<std::vector<Tokens>>& rows, int64_t length) {
  Batch batch(std::ssize(rows), length);
  for (int64_t row = 0; row < batch.rows; ++row) PackedRow{rows[row]}.write_to(batch, row);
  return batch;
}

Trainee::Trainee(const std::string& arguments, CpuOptions options)
    : config(config_of(arguments + backend_keys())),
      backend(test_backend(config, options)),
      learner(config, *backend) {
  learner.initialize_parameters();
}

Values Trainee::logits(const Batch& batch) {
  const auto array = [&](const std::vector<int32_t>& values) {
    return constant({DType::kInt32, {kBatch(batch.rows), kLength(batch.length)}},
                    {values.begin(), values.end()});
  };
  const DecoderOutputs out =
      trace_decoder(learner.programs().model(),
                    {array(batch.inputs), {array(batch.segments), array(batch.positions)}});
  const Program program({{"logits", out.logits(out.hidden)}});
  Buffers buffers;
  backend->allocate_missing(program, buffers);
  for (const std::string& name : program.input_names()) {
    buffers.at(name)->assign(learner.buffers().at(name)->values<float>());
  }
  backend->run_once(program, buffers);
  return buffers.at("logits")->values<float>();
}

Values Trainee::weights() const {
  Values all;
  std::set<std::string> names;
  for (const TensorSlot& slot : learner.parameter_slots()) names.insert(slot.name);
  for (const std::string& name : names) {
    const Values part = tensor(name);
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

Values Trainee::tensor(const std::string& name) const {
  for (const TensorSlot& slot : learner.parameter_slots()) {
    if (slot.name != name) continue;
    Values values(slot.whole.elements());
    for (const Piece& piece : slot.pieces) {
      read_overlap(*learner.buffers().at(slot.buffer), piece, slot.whole,
                   std::as_writable_bytes(std::span(values)));
    }
    return values;
  }
  fail("the model has no {}", name);
}

}  // namespace weft::testing
