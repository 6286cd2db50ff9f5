#include "support/learning.h"
#include "support/safetensors.h"

#include "weft/base/error.h"
#include "weft/checkpoint/blocks.h"
#include "weft/io/safetensors.h"
#include "weft/nn/axes.h"

namespace weft::testing {
Batch batch_of(const std::vector<std::vector<Tokens>>& rows, int64_t length) {
  Batch batch(std::ssize(rows), length);
  for (int64_t row = 0; row < batch.rows; ++row) PackedRow{rows[row]}.write_to(batch, row);
  return batch;
}

Tokens document(int32_t length, int32_t step) {
  Tokens tokens;
  for (int32_t i = 0; i < length; ++i) tokens.push_back((i * i + i * step + 1) % 300);
  return tokens;
}

Values rows_of(const Values& logits, int64_t first, int64_t count) {
  return {logits.begin() + first * 300, logits.begin() + (first + count) * 300};
}

StepOptions test_step_options(const Config& config, const Runtime& runtime) {
  const CompileOptions compile = test_compile_options(config);
  StepOptions options = step_options(config, runtime.backend().target(compile));
  options.compile = compile;
  return options;
}

Trainee::Trainee(const std::string& arguments, CpuOptions options)
    : config(config_of(arguments + backend_keys())),
      runtime(test_backend(config, options)),
      learner(test_step_options(config, runtime), runtime) {
  learner.initialize_parameters();
}

Trainee::Trainee(Config keys, std::unique_ptr<Backend> backend)
    : config(std::move(keys)),
      runtime(std::move(backend)),
      learner(test_step_options(config, runtime), runtime) {
  learner.initialize_parameters();
}

Values Trainee::logits(const Batch& batch) {
  const auto array = [&](const std::vector<int32_t>& values) {
    return constant({DType::kInt32, {kBatch(batch.rows), kLength(batch.length)}},
                    {values.begin(), values.end()});
  };
  const DecoderOutputs out = trace_decoder(
      learner.programs().model(),
      {array(batch.field(Batch::kInputs)),
       {array(batch.field(Batch::kSegments)), array(batch.field(Batch::kPositions))}});
  const Program program({{"logits", out.logits(out.hidden)}});
  Buffers buffers;
  runtime.allocate_missing(program, buffers);
  for (const std::string& name : program.input_names()) {
    buffers.at(name)->assign(learner.buffers().at(name)->values<float>());
  }
  runtime.run_once(program, buffers, test_compile_options(config));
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

void Trainee::set_tensor(const std::string& name, const Values& values) const {
  for (const TensorSlot& slot : learner.parameter_slots()) {
    if (slot.name != name) continue;
    for (const Piece& piece : slot.pieces) {
      write_overlap(*learner.buffers().at(slot.buffer), piece, slot.whole,
                    std::as_bytes(std::span(values)));
    }
  }
}

Trainee& Trainee::stir() {
  Bench bench;
  for (const TensorSlot& slot : learner.parameter_slots()) {
    Values values = tensor(slot.name);
    const float shift = slot.name.ends_with("A_log") ? -5 : 0;
    for (float& value : values)
      value += shift + static_cast<float>(bench.between(-100, 100)) / 1000;
    set_tensor(slot.name, values);
  }
  return *this;
}

std::string Trainee::save_weights(const std::string& path) const {
  std::vector<StoredTensor> stored;
  for (const TensorSlot& slot : learner.parameter_slots())
    stored.push_back({slot.name, DType::kFloat32, slot.whole.shape});
  Values values;
  write_safetensors(path, stored, [&](size_t index) {
    return std::as_bytes(std::span(values = tensor(stored[index].name)));
  });
  return path;
}

}  // namespace weft::testing
