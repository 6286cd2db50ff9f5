#include "weft/decode/calibration.h"

#include <algorithm>
#include <numeric>

#include "weft/backend/host.h"
#include "weft/base/progress.h"
#include "weft/base/random.h"
#include "weft/decode/engine.h"

namespace weft {

Calibration::Calibration(LoadedModel& model, int64_t tokens) : model_(model) {
  generate_text(tokens);
  ModelOptions observed = model.runner.model();
  observed.precision.reports_inputs = true;
  const Variables variables = variables_of(observed);
  for (const Parameter& parameter : variables.parameters) {
    if (!variables.reports.contains(parameter.buffer(kInputReport))) continue;
    for (int64_t layer = 0; layer < parameter.layers.elements(); ++layer)
      sources_[parameter.layer_name(layer)] = {
          parameter.buffer(kInputReport), layer,
          parameter.layer_shape().only(parameter.use.inputs).elements()};
  }
}

// Each document starts from a random token, since from BOS alone they would all be alike.
void Calibration::generate_text(int64_t tokens) {
  constexpr int64_t kLongestDocument = 256;
  const int64_t length = std::min(kLongestDocument, model_.runner.max_length());
  const int64_t count = ceil_div(tokens, length);
  const RandomKey key = split_words(model_.options.request.sampling.seed);
  std::vector<Request> requests;
  for (int64_t i = 0; i < count; ++i) {
    const auto first = static_cast<int32_t>(random_bits(key, i) % model_.tokenizer.size());
    const Tokens& prompt = documents_.emplace_back(model_.framing.apply({first}));
    requests.push_back({.prompt = prompt,
                        .max_tokens = length - std::ssize(prompt),
                        .sampling = {.temperature = 1, .seed = random_bits(key, count + i)},
                        .ignores_eos = true});
  }
  Engine engine(model_.options.scheduler, model_.runner, model_.tokenizer, count,
                model_.draft.get());
  const std::shared_ptr<Mailbox> mailbox = engine.submit(std::move(requests), false);
  ProgressBar bar("sampling text to calibrate with");
  for (int64_t ended = 0; ended < count;) {
    const std::vector<Progress> news = mailbox->collect(1);
    for (int64_t i = 0; i < count; ++i) {
      if (news[i].ending == Ending::kFailed) throw Error(news[i].failure);
      documents_[i].insert(documents_[i].end(), news[i].tokens.begin(), news[i].tokens.end());
      ended += news[i].ending ? 1 : 0;
    }
    const int64_t done = engine.counts().generated_tokens;
    bar.show(static_cast<double>(done) / static_cast<double>(count * length),
             fmt::format("{} tokens", done));
  }
}

std::vector<float> Calibration::moments(const std::string& name) {
  if (!sources_.contains(name)) return {};
  if (!found_.contains(name)) find_moments_from(name);
  return std::move(found_.extract(name).mapped());
}

void Calibration::find_moments_from(const std::string& name) {
  constexpr int64_t kMostFloats = int64_t{1} << 29;
  const std::vector<NamedShape>& tensors = model_.checkpoint.store().tensors;
  int64_t floats = 0;
  for (auto tensor = std::ranges::find(tensors, name, &NamedShape::name);
       tensor != tensors.end() && floats < kMostFloats; ++tensor) {
    if (!sources_.contains(tensor->name)) continue;
    const int64_t depth = sources_.at(tensor->name).depth;
    floats += std::ssize(found_[tensor->name] = std::vector<float>(depth * depth));
  }

  Runner& runner = model_.runner;
  std::vector<int32_t> pages(runner.cache().pages);
  std::iota(pages.begin(), pages.end(), 0);
  ProgressBar bar("calibrating");
  for (size_t done = 0; done < documents_.size(); ++done) {
    const std::span<const int32_t> tokens = documents_[done];
    for (int64_t start = 0, count = 0; start < std::ssize(tokens); start += count) {
      count = std::min(runner.longest_step(LogitsMode::kInputs), std::ssize(tokens) - start);
      const RowStep row = {tokens.subspan(start, count), start, pages, 0};
      runner.run({&row, 1}, LogitsMode::kInputs);
      // A first token's activations are huge, and unlike all others.
      add_inputs(start == 0 ? 1 : 0, start == 0 ? count - 1 : count);
    }
    bar.show(static_cast<double>(done + 1) / static_cast<double>(documents_.size()), name);
  }
}

void Calibration::add_inputs(int64_t first, int64_t count) {
  const int64_t length = model_.runner.longest_step(LogitsMode::kInputs);
  std::vector<float> inputs;
  for (auto& [name, sums] : found_) {
    const auto& [buffer, layer, depth] = sources_.at(name);
    if (!model_.runner.buffers().contains(buffer)) continue;  // Decoding multiplies otherwise.
    inputs.resize(count * depth);
    model_.runner.buffers().at(buffer)->read(
        0, (layer * length + first) * depth * size_of(DType::kFloat32),
        std::as_writable_bytes(std::span(inputs)));
    cpu::add_gram_matrix(inputs, depth, sums.data());
  }
}

}  // namespace weft
