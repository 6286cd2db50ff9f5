#include "weft/job/convert.h"

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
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
#include "weft/job/conversion_source.h"
#include "weft/job/convert_gguf.h"
#include "weft/job/convert_orbax.h"
#include "weft/job/options/model.h"
#include "weft/job/options/tokenizer.h"
#include "weft/job/saved_keys.h"
#include "weft/job/tokenizer_export.h"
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
      : options_(options), source_(std::move(config), options.block_bytes) {
    for (const Parameter& parameter : parameters_of(source_.model)) {
      const std::optional<MatrixForm> form = matrix_form(parameter.layer_shape(), parameter.use);
      if (!form || !is_scaled(format_for(parameter, options.weights))) continue;
      for (int64_t layer = 0; layer < parameter.layers.elements(); ++layer)
        quantized_[parameter.layer_name(layer)] = {format_for(parameter, options.weights), *form};
    }
    if (options.format != ModelFormat::kHuggingFace) return;
    their_config_ = huggingface_config(source_.config);
    if (source_.tokenizer) choose_tokenizer_files();
  }

  // The file that makes the folder a checkpoint comes last.
  int64_t write(const std::string& folder) {
    if (options_.format == ModelFormat::kWeft) {
      write_ours(folder);
      return source_.parameters;
    }
    if (source_.model.prediction_layers > 0)
      log_warning("Transformers has no multi-token prediction, so those layers are left out");
    const int64_t written = write_huggingface_weights(
        folder, source_.model, source_.tensor_names(), export_options(source_.config, options_),
        [&](const std::string& name, const Box& box) { return source_.read(name, box); });
    write_their_files(folder);
    return written;
  }

 private:
  // For some model types, AutoTokenizer builds the family's tokenizer whatever the files say.
  void choose_tokenizer_files() {
    const std::string usual = their_config_["model_type"];
    std::optional<NamedFiles> files =
        tokenizer_files_for(source_.config, *source_.tokenizer, usual);
    if (!files && usual == "qwen2") {
      their_config_ = huggingface_config(source_.config, "seed_oss");
      files = tokenizer_files_for(source_.config, *source_.tokenizer, "seed_oss");
      log_info(
          "Transformers would not keep this tokenizer for a qwen2, so the model is written as a "
          "seed_oss, which has the same layers");
    }
    if (!files) {
      fail(
          "Transformers builds Qwen's tokenizer for every {}, which would give other ids than {}. "
          "Add an empty tokenizer_path= to export the weights without it",
          usual, source_.config.text("tokenizer_path"));
    }
    their_files_ = std::move(*files);
  }

  void read_block(const TensorFiles::Block& block, TensorFiles::ByteSink take) {
    const NamedShape tensor = {block.tensor, block.whole.shape};
    if (const std::optional<StoredQuantization>& kind = block.quantization) {
      for (int64_t matrix = 0; matrix < block.box.elements() / kind->form.elements(); ++matrix) {
        std::vector<float> moments =
            options_.moments ? options_.moments(tensor.name) : std::vector<float>();
        take(quantized_matrix(source_.checkpoint.store(), tensor, *kind, matrix, std::move(moments))
                 .to_bytes());
        source_.note_done(tensor.name, kind->form.elements());
      }
      return;
    }
    for_each_slice(block.box, 0, options_.block_bytes, [&](const Box& box) {
      const std::vector<float> values = source_.read(tensor.name, box);
      take(std::as_bytes(std::span(values)));
    });
  }

  void write_ours(const std::string& folder) {
    std::vector<TensorFiles::Block> blocks;
    for (const NamedShape& tensor : source_.tensors) {
      blocks.push_back({tensor.name, tensor.whole(), tensor.whole()});
      if (quantized_.contains(tensor.name)) blocks.back().quantization = quantized_.at(tensor.name);
    }
    TensorFiles files(max_file_bytes(folder));
    files.add(kParameterFiles, blocks);
    Manifest manifest = {.config = config_to_save(source_.config)};
    manifest.tensors = files.write(folder, [&](size_t index, TensorFiles::ByteSink take) {
      read_block(files.blocks()[index], take);
    });
    // By this, an adapter of the original knows the rounded weights.
    if (!quantized_.empty()) {
      manifest.starts[kWeightsKey] = {
          source_.checkpoint.path(), "",
          checksum_of_tensors(source_.checkpoint.store(), weights_in(source_.checkpoint.store()),
                              Processes::alone())};
    }
    if (source_.tokenizer) {
      write_file(join_path(folder, kTokenizerFile), source_.tokenizer->file_contents());
      manifest.tokenizer_checksum = to_hex(checksum(source_.tokenizer->file_contents()));
    }
    write_file(join_path(folder, kManifestFile), manifest.to_text());
  }

  void describe_images(const ImageGeometry& geometry) {
    for (const auto& [name, contents] : processor_files(geometry))
      their_files_[name] = dump_json(contents, 2) + '\n';
    for (const char* field : {"bos_token_id", "eos_token_id"})
      their_config_["text_config"][field] = their_config_[field];
    if (!source_.tokenizer) return;
    const auto [start, end, filler] =
        ImageMarkers::from(image_options(source_.config), *source_.tokenizer).value().tokens();
    their_config_.update({{"boi_token_index", start}, {"eoi_token_index", end}});
    if (filler != start) their_config_["image_token_index"] = filler;
  }

  void write_their_files(const std::string& folder) {
    // Without a version, Transformers takes the tokenizer for a faulty one of Mistral's, and warns.
    their_config_["transformers_version"] = "5.0.0";
    their_config_["torch_dtype"] = their_config_["dtype"] =
        name_of(export_options(source_.config, options_).dtype);
    for (const std::string& field : source_.config.strings("unapplied_training_fields")) {
      const Strings parts = split(field, '=');
      if (parts.size() == 2) their_config_[parts[0]] = parse_json_or_null(parts[1]);
    }
    their_config_["bos_token_id"] =
        source_.tokenizer && source_.tokenizer->bos() ? Json(*source_.tokenizer->bos()) : Json();
    their_config_["eos_token_id"] = nullptr;
    if (!source_.tokenizer) {
      if (std::string own = generation_file_of_model(tokenizer_options(source_.config));
          !own.empty())
        their_files_[kGenerationConfig] = std::move(own);
      if (!source_.config.text("chat_template").empty())
        their_files_[kChatTemplateFile] = source_.config.text("chat_template");
    }
    if (their_files_.contains(kGenerationConfig)) {
      their_config_["eos_token_id"] =
          parse_json(their_files_[kGenerationConfig]).value("eos_token_id", Json());
    }
    if (source_.model.vision) describe_images(source_.model.vision->geometry);
    write_named_files(folder, their_files_);
    write_file(join_path(folder, kModelConfigFile), dump_json(their_config_, 2) + '\n');
  }

  const ConversionOptions& options_;
  ConversionSource source_;
  std::map<std::string, StoredQuantization> quantized_;
  Json their_config_;
  NamedFiles their_files_;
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
  if (options.format == ModelFormat::kGguf) return convert_to_gguf(config, options);
  if (options.format == ModelFormat::kOrbax) return convert_to_orbax(config, options);
  std::optional<Converter> converter;
  if (options.format != ModelFormat::kPeft) converter.emplace(config, options);
  PartialOutput output(options.destination);
  const int64_t parameters = converter
                                 ? converter->write(output.folder())
                                 : export_adapter(config, output.folder(), options.destination);
  output.finish();
  return parameters;
}

}  // namespace weft
