#include "weft/job/convert.h"

#include <set>

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/progress.h"
#include "weft/checkpoint/blocks.h"
#include "weft/checkpoint/formats/huggingface_export.h"
#include "weft/checkpoint/formats/huggingface_layout.h"
#include "weft/checkpoint/formats/peft.h"
#include "weft/checkpoint/formats/views.h"
#include "weft/checkpoint/partial_output.h"
#include "weft/checkpoint/retention.h"
#include "weft/checkpoint/start.h"
#include "weft/checkpoint/tensor_files.h"
#include "weft/config/fine_tuning.h"
#include "weft/image/markers.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/io/upload.h"
#include "weft/job/options/model.h"
#include "weft/job/options/sharding.h"
#include "weft/job/options/tokenizer.h"
#include "weft/job/saved_keys.h"
#include "weft/job/tokenizer_export.h"
#include "weft/models/accounting.h"
#include "weft/models/decoder.h"
#include "weft/models/hf/vision_towers.h"
#include "weft/quant/quantize.h"
#include "weft/tokenizer/bundle.h"

namespace weft {
namespace {

HuggingFaceExportOptions export_options(const Config& config, const ConversionOptions& options) {
  if (options.dtype) return {*options.dtype, {}, options.block_bytes, options.shard_bytes};
  const std::string& name = config.text("stored_dtype");
  return {name == "bfloat16"  ? DType::kBFloat16
          : name == "float16" ? DType::kFloat16
                              : DType::kFloat32,
          config.strings("float32_tensors"), options.block_bytes, options.shard_bytes};
}

void write_named_files(const std::string& folder, const NamedFiles& files) {
  for (const auto& [name, contents] : files) write_file(join_path(folder, name), contents);
}

class Converter {
 public:
  Converter(Config config, const ConversionOptions& options)
      : config_(std::move(config)),
        options_(options),
        model_(model_options(config_)),
        source_(open_weights(config_.text("load_parameters_path"), adapter_path(config_), model_,
                             OpenCheckpoints(3 * options.block_bytes))),
        total_(count_parameters(model_)) {
    const Placement placement(Sharding(sharding_options(config_)), parameters_of(model_));
    const std::vector<TensorSlot> slots = placement.parameter_slots({0});
    source_.check_parameters(slots);
    // Only these have had their shapes checked.
    std::set<std::string> names;
    for (const TensorSlot& slot : slots) names.insert(slot.name);
    for (const NamedShape& tensor : source_.store().tensors) {
      if (!tensor.is_optimizer_state() && names.contains(tensor.name)) tensors_.push_back(tensor);
    }
    for (const Parameter& parameter : parameters_of(model_)) {
      const std::optional<MatrixForm> form = matrix_form(parameter.layer_shape(), parameter.use);
      if (!form || !is_scaled(format_for(parameter, options.weights))) continue;
      for (int64_t layer = 0; layer < parameter.layers.elements(); ++layer)
        quantized_[parameter.layer_name(layer)] = {format_for(parameter, options.weights), *form};
    }
    config_.derive("chat_template", given_chat_template(chat_options(config_)));
    config_.derive("chat_template_path", "");
    if (options.to_huggingface) their_config_ = huggingface_config(config_);
    tokenizer_ = tokenizer_to_carry(config_);
    if (!tokenizer_) return;
    config_.derive("add_bos",
                   tokenizer_->bos() && starts_prompt_with_bos(source_, config_, *tokenizer_));
    if (options.to_huggingface) choose_tokenizer_files();
  }

  // The file that makes the folder a checkpoint comes last.
  int64_t write(const std::string& folder) {
    if (!options_.to_huggingface) {
      write_ours(folder);
      return total_;
    }
    if (model_.prediction_layers > 0)
      log_warning("Transformers has no multi-token prediction, so those layers are left out");
    Strings names;
    for (const NamedShape& tensor : tensors_) names.push_back(tensor.name);
    const int64_t written = write_huggingface_weights(
        folder, model_, names, export_options(config_, options_),
        [&](const std::string& name, const Box& box) { return read(name, box); });
    write_their_files(folder);
    return written;
  }

 private:
  // For some model types, AutoTokenizer builds the family's tokenizer whatever the files say.
  void choose_tokenizer_files() {
    const std::string usual = their_config_["model_type"];
    std::optional<NamedFiles> files = tokenizer_files_for(config_, *tokenizer_, usual);
    if (!files && usual == "qwen2") {
      their_config_ = huggingface_config(config_, "seed_oss");
      files = tokenizer_files_for(config_, *tokenizer_, "seed_oss");
      log_info(
          "Transformers would not keep this tokenizer for a qwen2, so the model is written as a "
          "seed_oss, which has the same layers");
    }
    if (!files) {
      fail(
          "Transformers builds Qwen's tokenizer for every {}, which would give other ids than {}. "
          "Add an empty tokenizer_path= to export the weights without it",
          usual, config_.text("tokenizer_path"));
    }
    their_files_ = std::move(*files);
  }

  std::vector<float> read(const std::string& name, const Box& box) {
    std::vector<float> values(box.elements());
    source_.store().read(name, box, values);
    note_done(name, box.elements());
    return values;
  }

  void note_done(const std::string& name, int64_t elements) {
    PartialOutput::stop_if_asked();
    done_ += elements;
    bar_.show(static_cast<double>(done_) / static_cast<double>(total_), name);
  }

  void read_block(const TensorFiles::Block& block, TensorFiles::ByteSink take) {
    const NamedShape tensor = {block.tensor, block.whole.shape};
    if (const std::optional<StoredQuantization>& kind = block.quantization) {
      for (int64_t matrix = 0; matrix < block.box.elements() / kind->form.elements(); ++matrix) {
        std::vector<float> moments =
            options_.moments ? options_.moments(tensor.name) : std::vector<float>();
        take(quantized_matrix(source_.store(), tensor, *kind, matrix, std::move(moments))
                 .to_bytes());
        note_done(tensor.name, kind->form.elements());
      }
      return;
    }
    for_each_slice(block.box, 0, options_.block_bytes, [&](const Box& box) {
      const std::vector<float> values = read(tensor.name, box);
      take(std::as_bytes(std::span(values)));
    });
  }

  void write_ours(const std::string& folder) {
    std::vector<TensorFiles::Block> blocks;
    for (const NamedShape& tensor : tensors_) {
      blocks.push_back({tensor.name, tensor.whole(), tensor.whole()});
      if (quantized_.contains(tensor.name)) blocks.back().quantization = quantized_.at(tensor.name);
    }
    TensorFiles files(max_file_bytes(folder));
    files.add(kParameterFiles, blocks);
    Manifest manifest = {.config = config_to_save(config_)};
    manifest.tensors = files.write(folder, [&](size_t index, TensorFiles::ByteSink take) {
      read_block(files.blocks()[index], take);
    });
    // By this, an adapter of the original knows the rounded weights.
    if (!quantized_.empty()) {
      manifest.starts[kWeightsKey] = {
          source_.path(), "",
          checksum_of_tensors(source_.store(), weights_in(source_.store()), Processes::alone())};
    }
    if (tokenizer_) {
      write_file(join_path(folder, kTokenizerFile), tokenizer_->file_contents());
      manifest.tokenizer_checksum = to_hex(checksum(tokenizer_->file_contents()));
    }
    write_file(join_path(folder, kManifestFile), manifest.to_text());
  }

  void describe_images(const ImageGeometry& geometry) {
    for (const auto& [name, contents] : processor_files(geometry))
      their_files_[name] = dump_json(contents, 2) + '\n';
    for (const char* field : {"bos_token_id", "eos_token_id"})
      their_config_["text_config"][field] = their_config_[field];
    if (!tokenizer_) return;
    const auto [start, end, filler] =
        ImageMarkers::from(image_options(config_), *tokenizer_).value().tokens();
    their_config_.update({{"boi_token_index", start}, {"eoi_token_index", end}});
    if (filler != start) their_config_["image_token_index"] = filler;
  }

  void write_their_files(const std::string& folder) {
    // Without a version, Transformers takes the tokenizer for a faulty one of Mistral's, and warns.
    their_config_["transformers_version"] = "5.0.0";
    their_config_["torch_dtype"] = their_config_["dtype"] =
        name_of(export_options(config_, options_).dtype);
    for (const std::string& field : config_.strings("unapplied_training_fields")) {
      const Strings parts = split(field, '=');
      if (parts.size() == 2) their_config_[parts[0]] = parse_json_or_null(parts[1]);
    }
    their_config_["bos_token_id"] =
        tokenizer_ && tokenizer_->bos() ? Json(*tokenizer_->bos()) : Json();
    their_config_["eos_token_id"] = nullptr;
    if (!tokenizer_) {
      if (std::string own = generation_file_of_model(tokenizer_options(config_)); !own.empty())
        their_files_[kGenerationConfig] = std::move(own);
      if (!config_.text("chat_template").empty())
        their_files_[kChatTemplateFile] = config_.text("chat_template");
    }
    if (their_files_.contains(kGenerationConfig)) {
      their_config_["eos_token_id"] =
          parse_json(their_files_[kGenerationConfig]).value("eos_token_id", Json());
    }
    if (model_.vision) describe_images(model_.vision->geometry);
    write_named_files(folder, their_files_);
    write_file(join_path(folder, kModelConfigFile), dump_json(their_config_, 2) + '\n');
  }

  Config config_;
  const ConversionOptions& options_;
  ModelOptions model_;
  Checkpoint source_;
  std::vector<NamedShape> tensors_;
  std::map<std::string, StoredQuantization> quantized_;
  Json their_config_;
  NamedFiles their_files_;
  std::optional<Tokenizer> tokenizer_;
  int64_t total_;
  int64_t done_ = 0;
  ProgressBar bar_{"converting"};
};

int64_t export_adapter(const Config& config, const std::string& folder,
                       const std::string& destination) {
  const std::string& source = config.text("load_parameters_path");
  const ModelOptions model = model_options(config);
  if (adapter_path(config).empty() && is_peft_adapter(source))
    fail("{} is PEFT's adapter already", source);
  const OpenCheckpoints opened;
  AdapterStack stack = open_stack(source, adapter_path(config), opened);
  stack.restore(adapter_path(config), model, opened);
  // A run from random weights has no base to name.
  const Checkpoint* base = stack.adapters.empty() ? nullptr : &stack.models[0];
  const Adapter adapter = base ? composed_adapter(stack) : Adapter::of(opened.at(source));
  const int64_t values = write_peft_adapter(folder, adapter, model, base);
  if (const std::optional<Tokenizer> tokenizer = tokenizer_to_carry(config))
    write_named_files(folder, tokenizer_files_for(config, *tokenizer, "").value());
  if (base) pin(base->path(), expand_home(destination));
  return values;
}

}  // namespace

int64_t convert_checkpoint(const Config& config, const ConversionOptions& options) {
  std::optional<Converter> converter;
  if (!options.to_peft) converter.emplace(config, options);
  PartialOutput output(options.destination);
  const int64_t parameters = converter
                                 ? converter->write(output.folder())
                                 : export_adapter(config, output.folder(), options.destination);
  output.finish();
  return parameters;
}

}  // namespace weft
