#include "weft/job/serving.h"

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/utf8.h"
#include "weft/io/paths.h"
#include "weft/job/decoding.h"
#include "weft/job/model_argument.h"
#include "weft/job/options/decoding.h"
#include "weft/job/options/model.h"
#include "weft/job/options/tokenizer.h"
#include "weft/job/served_adapters.h"

namespace weft {
namespace {

std::string name_of_model(const Checkpoint& checkpoint) {
  const std::string& path = checkpoint.path();
  if (path.starts_with("hf://")) return path.substr(std::string_view("hf://").size());
  const bool is_of_run = base_name(parent_of(path)) == "checkpoints";
  return base_name(is_of_run ? parent_of(parent_of(path)) : path);
}

// As in MaxText, each folder in it is an adapter of that name.
std::vector<NamedAdapter> adapters_in_folder(const Config& config) {
  constexpr const char* kKey = "lora_input_adapters_path";
  const std::string folder = expand_home(config.text(kKey));
  std::vector<NamedAdapter> found;
  if (folder.empty()) return found;
  for (const std::string& name : list_directory(folder)) {
    const std::string path = join_path(folder, name);
    if (!name.starts_with('.') && is_directory(path)) found.push_back({name, path});
  }
  if (found.empty())
    fail("{}: there is no folder in it; give a folder that has one for each adapter",
         config.cite(kKey));
  return found;
}

// PEFT records only a name, and many names hold the same weights.
void warn_of_unchecked_base(const Adapter& adapter, const Checkpoint& base) {
  const WeightsIdentity& named = adapter.base.value();
  if (named.fingerprint.empty() && !named.path.empty() && !is_at_hand(named.path) &&
      split(named.path, '@')[0] != split(base.path(), '@')[0])
    log_warning("the adapter {} names {} as its base, and is served on {}, which cannot be checked",
                adapter.path, named.path, base.path());
}

std::shared_ptr<LoadedModel> adapted_model(const ModelOffer& offer, int32_t number,
                                           const ModelAlone& alone) {
  const auto alike = std::ranges::find_if(offer.models, [&](const OfferedModel& earlier) {
    return earlier.model->tokenizer.file_contents() == alone.text.tokenizer.file_contents();
  });
  return std::make_shared<LoadedModel>(alike == offer.models.end() ? *offer.loaded : *alike->model,
                                       number, alone.checkpoint, alone.text,
                                       chat_options(alone.config));
}

class OfferBuilder {
 public:
  OfferBuilder(const JobSpec& spec, Runtime& runtime, const std::string& name)
      : spec_(spec),
        runtime_(runtime),
        model_(model_options(spec.config)),
        options_(spec.decoding.value()),
        stack_(stack_to_decode(spec.config, spec.checkpoints.opened)),
        check_(stack_.models.back(), spec.checkpoints.opened) {
    options_.runner.batch_slots = served_batch_slots(spec.config);
    entries_.push_back({name.empty() ? name_of_model(check_.base()) : name, "",
                        ModelAlone::of(spec, check_.base())});
  }

  // The job's own adapter stays merged unless the others need its base, or it is faster apart.
  // While it is merged, its base is what is left when it is subtracted.
  void add_base(const std::vector<NamedAdapter>& others) {
    if (stack_.adapters.empty()) return;
    BaseCheck below(stack_.models[stack_.models.size() - 2], spec_.checkpoints.opened);
    const bool is_needed = !others.empty() && below.holds(open(others[0], below.base()));
    try {
      add_entry_of(below.base());
    } catch (const Error& error) {
      if (is_needed) fail("{} cannot share its base: {}", entries_[0].name, error.what());
      return log_info("the base of {} is not served: {}", entries_[0].name, error.what());
    }
    const DecodingLayoutOptions layout = layout_of_base();
    const bool is_faster = runtime_.backend().target().has_decoding_kernels &&
                           bits_of(layout.format) < bits_of(options_.layout.format);
    if (is_needed || (others.empty() && is_faster)) {
      options_.layout = layout;
      check_ = below;
      plain_ = 1;
    } else {
      for (auto& [weight, size] : adapters_[0].sizes) size.alpha = -size.alpha;
    }
  }

  void add(const NamedAdapter& named) {
    if (is_taken(named.name))
      fail("two models are named {}; give the adapter {} another name, as in --adapter NAME=PATH",
           named.name, named.path);
    const Adapter adapter = open(named, check_.base());
    with_context(
        [&] {
          check_.require(adapter);
          adapters_.push_back(mixable_adapter(adapter, check_.base(), model_));
          push({named.name, entries_[plain_].name,
                ModelAlone::beside(entries_[0].alone, spec_, check_.base(), named.path)});
        },
        "the adapter {}", named.name);
    warn_of_unchecked_base(adapter, check_.base());
  }

  ModelOffer load() {
    options_.chat = chat_options(entries_[plain_].alone.config);
    ModelOffer offer = {load_model(spec_, runtime_, options_, check_.base(),
                                   entries_[plain_].alone.text, adapters_)};
    int32_t number = 0;
    for (const auto& [name, parent, alone] : entries_) {
      const bool is_plain = offer.models.size() == plain_;
      offer.models.push_back(
          {name, parent, is_plain ? offer.loaded : adapted_model(offer, ++number, alone)});
    }
    return offer;
  }

 private:
  struct Entry {
    std::string name;
    std::string parent;
    ModelAlone alone;
  };

  bool is_taken(const std::string& name) const {
    return std::ranges::find(entries_, name, &Entry::name) != entries_.end();
  }

  Adapter open(const NamedAdapter& named, const Checkpoint& base) const {
    return with_context(
        [&] { return Adapter::open(named.path, model_, &base.store(), spec_.checkpoints.opened); },
        "the adapter {}", named.name);
  }

  // Each run has its own copy of a tokenizer, and one in memory does for all that are alike.
  void push(Entry entry) {
    Tokenizer& own = entry.alone.text.tokenizer;
    for (const Entry& earlier : entries_) {
      const Tokenizer& other = earlier.alone.text.tokenizer;
      if (other.file_contents() == own.file_contents()) own = other;
    }
    entries_.push_back(std::move(entry));
  }

  void add_entry_of(const Checkpoint& base) {
    const Adapter adapter = mixable_adapter(stack_.adapters.back(), base, model_);
    std::string name = name_of_model(base);
    if (is_taken(name)) name += "-base";
    push({name, "", ModelAlone::beside(entries_[0].alone, spec_, base)});
    entries_[0].parent = name;
    adapters_.push_back(adapter);
  }

  // With nothing merged into them, the weights can stay in the type in which they are stored.
  DecodingLayoutOptions layout_of_base() const {
    Config config = spec_.config;
    if (!config.is_set("weight_dtype") && config.text("dtype") == "bfloat16")
      config.derive("weight_dtype", entries_[1].alone.config.text("weight_dtype"));
    return decoding_layout_options(config, runtime_.backend().target());
  }

  const JobSpec& spec_;
  Runtime& runtime_;
  ModelOptions model_;
  DecodeOptions options_;
  AdapterStack stack_;
  BaseCheck check_;  // Of the weights that are to be loaded.
  std::vector<Entry> entries_;
  size_t plain_ = 0;               // The entry that those weights make alone.
  std::vector<Adapter> adapters_;  // One for each other entry, in their order.
};

}  // namespace

NamedAdapter NamedAdapter::parse(const std::string& argument) {
  const size_t equals = argument.find('=');
  const bool has_name = equals != std::string::npos && !is_remote(argument.substr(0, equals)) &&
                        !is_at_hand(expand_home(argument));
  std::string name = has_name ? argument.substr(0, equals) : argument;
  while (!has_name && name.size() > 1 && name.ends_with('/')) name.pop_back();
  return with_context(
      [&] {
        if (name.empty() || !is_utf8(name)) fail("give a path, or a name and a path as NAME=PATH");
        return NamedAdapter{name, locate_model(has_name ? argument.substr(equals + 1) : argument)};
      },
      "--adapter {}", excerpt(argument));
}

std::vector<Tokenizer> ModelOffer::tokenizers_of_adapters() const {
  std::vector<Tokenizer> tokenizers;
  for (const OfferedModel& offered : models) {
    if (offered.model != loaded) tokenizers.push_back(offered.model->tokenizer);
  }
  return tokenizers;
}

ModelOffer load_offer(const JobSpec& spec, Runtime& runtime, const std::string& name,
                      std::vector<NamedAdapter> adapters) {
  std::ranges::move(adapters_in_folder(spec.config), std::back_inserter(adapters));
  if (adapters.size() > kMostServedAdapters)
    fail("{} adapters are named, and a server takes at most {}", adapters.size(),
         kMostServedAdapters);
  OfferBuilder builder(spec, runtime, name);
  builder.add_base(adapters);
  for (const NamedAdapter& adapter : adapters) builder.add(adapter);
  return builder.load();
}

}  // namespace weft
