#include "weft/job/conversion_source.h"

#include <set>

#include "weft/checkpoint/adapter.h"
#include "weft/checkpoint/partial_output.h"
#include "weft/config/fine_tuning.h"
#include "weft/job/options/model.h"
#include "weft/job/options/sharding.h"
#include "weft/job/options/tokenizer.h"
#include "weft/job/saved_keys.h"
#include "weft/job/tokenizer_export.h"
#include "weft/models/accounting.h"
#include "weft/models/decoder.h"

namespace weft {

ConversionSource::ConversionSource(Config keys, int64_t block_bytes)
    : config(std::move(keys)),
      model(model_options(config)),
      checkpoint(open_weights(config.text("load_parameters_path"), adapter_path(config), model,
                              OpenCheckpoints(3 * block_bytes))),
      parameters(count_parameters(model)) {
  const Placement placement(Sharding(sharding_options(config)), parameters_of(model));
  const std::vector<TensorSlot> slots = placement.parameter_slots({0});
  checkpoint.check_parameters(slots);
  // Only these have had their shapes checked.
  std::set<std::string> names;
  for (const TensorSlot& slot : slots) names.insert(slot.name);
  for (const NamedShape& tensor : checkpoint.store().tensors) {
    if (!tensor.is_optimizer_state() && names.contains(tensor.name)) tensors.push_back(tensor);
  }
  config.derive("chat_template", given_chat_template(chat_options(config)));
  config.derive("chat_template_path", "");
  tokenizer = tokenizer_to_carry(config);
  if (tokenizer) {
    config.derive("add_bos",
                  tokenizer->bos() && starts_prompt_with_bos(checkpoint, config, *tokenizer));
  }
}

Strings ConversionSource::tensor_names() const {
  Strings names;
  for (const NamedShape& tensor : tensors) names.push_back(tensor.name);
  return names;
}

std::vector<float> ConversionSource::read(const std::string& name, const Box& box) {
  std::vector<float> values(box.elements());
  checkpoint.store().read(name, box, values);
  note_done(name, box.elements());
  return values;
}

void ConversionSource::note_done(const std::string& name, int64_t elements) {
  PartialOutput::stop_if_asked();
  done_ += elements;
  bar_.show(static_cast<double>(done_) / static_cast<double>(parameters), name);
}

}  // namespace weft
