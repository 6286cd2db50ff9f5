#include "weft/job/convert_gguf.h"

#include <algorithm>
#include <cctype>

#include "weft/base/log.h"
#include "weft/base/shell.h"
#include "weft/checkpoint/formats/gguf_tensors.h"
#include "weft/checkpoint/partial_file.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/io/upload.h"
#include "weft/job/conversion_source.h"
#include "weft/job/gguf_text.h"
#include "weft/job/options/model.h"

namespace weft {
namespace {

std::string gguf_stem(const std::string& path) {
  return to_lower(path).ends_with(".gguf") ? path.substr(0, path.rfind('.')) : path;
}

std::string modelfile_beside(const std::string& path) { return gguf_stem(path) + ".Modelfile"; }

// An equal one is left from an earlier conversion. Any other may have been edited.
void require_no_other_modelfile(const std::string& path, const std::string& text) {
  if (is_file(path) && File::open(path).size() == std::ssize(text) &&
      read_file(path, std::ssize(text)) == text)
    return;
  PartialFile::require_new(path);
}

bool is_name_character(unsigned char byte) {
  return std::isalnum(byte) != 0 || byte == '-' || byte == '_' || byte == '.';
}

void write_gguf_as(GgufType type, const std::string& path, GgufMetadata& metadata,
                   std::vector<GgufTensor>& tensors) {
  const GgufTypeFacts facts = facts_of(type);
  metadata.count("general.file_type", facts.file_type);
  const int64_t ragged = choose_gguf_types(tensors, type);
  int64_t bytes = 0;
  for (const GgufTensor& tensor : tensors) bytes += tensor.bytes();
  if (bytes > max_file_bytes(path))
    fail("{} cannot take a file of {}; write it to a disk", path, format_bytes(bytes));
  log_info("writing {} of {} weights", format_bytes(bytes), facts.name);
  if (ragged > 0)
    log_warning("{} matrices are F16, since their rows are not multiples of {}", ragged,
                facts.block_values);
  retry_lost_upload([&] {
    const File file = File::create(path);
    write_gguf(file, metadata, tensors);
    file.sync();
  });
}

}  // namespace

int64_t convert_to_gguf(const Config& config, const ConversionOptions& options) {
  PartialFile::require_new(options.destination);
  ConversionSource source(config, options.block_bytes);
  const Json theirs = with_context([&] { return huggingface_config(source.config); },
                                   "GGUF holds only models that Transformers has too");
  const GgufForm form = gguf_form(source.model, text_model_of(theirs));
  if (!source.tokenizer) fail("a GGUF file needs a tokenizer; name one with tokenizer_path");
  if (source.model.vision) log_warning("the file holds only the text model, and reads no images");
  if (source.model.prediction_layers > 0)
    log_warning("the layers of multi-token prediction are left out");

  auto [metadata, modelfile] = gguf_text(source.config, *source.tokenizer);
  modelfile.insert(0, fmt::format("FROM \"./{}\"\n", base_name(options.destination)));
  const std::string modelfile_path = modelfile_beside(expand_home(options.destination));
  require_no_other_modelfile(modelfile_path, modelfile);
  metadata.text("general.architecture", form.architecture);
  metadata.text("general.type", "model");
  metadata.count("general.quantization_version", 2);
  metadata.include(form.architecture + '.', form.hyperparameters);
  const auto read = [&](const std::string& name, const Box& box) { return source.read(name, box); };
  std::vector<GgufTensor> tensors =
      gguf_tensors(source.model, form, source.tensor_names(), options.block_bytes, read);

  PartialFile output(options.destination, kGgufMagic);
  try {
    write_gguf_as(options.gguf_type.value_or(GgufType::kF16), output.path(), metadata, tensors);
  } catch (const Float16Overflow& overflow) {
    if (options.gguf_type) fail("{}; use --dtype bfloat16", overflow.what());
    log_info("{}", overflow.what());
    write_gguf_as(GgufType::kBF16, output.path(), metadata, tensors);
  }
  output.finish();
  replace_file(modelfile_path, modelfile);
  int64_t values = -std::ssize(form.rope_stretches);
  for (const GgufTensor& tensor : tensors) values += tensor.elements();
  return values;
}

std::string commands_to_run_gguf(const std::string& path) {
  const std::string file = is_remote(path) ? base_name(path) : expand_home(path);
  std::string name = to_lower(gguf_stem(base_name(file)));
  std::ranges::replace_if(name, std::not_fn(is_name_character), '-');
  name.erase(0, name.find_first_not_of("-."));
  return fmt::format("  llama-cli -m {0}\n  ollama create {1} -f {2} && ollama run {1}",
                     shell_quoted(file), name.empty() ? "model" : name,
                     shell_quoted(modelfile_beside(file)));
}

}  // namespace weft
