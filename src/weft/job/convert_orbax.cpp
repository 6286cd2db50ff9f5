#include "weft/job/convert_orbax.h"

#include "weft/base/error.h"
#include "weft/base/shell.h"
#include "weft/checkpoint/partial_output.h"
#include "weft/io/locations.h"
#include "weft/io/paths.h"
#include "weft/job/conversion_source.h"
#include "weft/job/maxtext_model.h"
#include "weft/job/tokenizer_export.h"
#include "weft/models/decoder.h"

namespace weft {
namespace {

std::set<std::string> untrained_tensors(const ModelOptions& model) {
  std::set<std::string> names;
  for (const Parameter& parameter : parameters_of(model)) {
    for (int64_t layer = 0; !parameter.is_trained() && layer < parameter.layers.elements(); ++layer)
      names.insert(parameter.layer_name(layer));
  }
  return names;
}

}  // namespace

int64_t convert_to_orbax(const Config& config, const ConversionOptions& options) {
  if (options.dtype == DType::kFloat16)
    fail("MaxText's weights are float32 or bfloat16; give one of those as --dtype");
  auto [scan, arguments] = maxtext_model(config);
  ConversionSource source(config, options.block_bytes);
  const std::string destination = absolute_path(expand_home(options.destination));
  arguments.insert(arguments.begin(),
                   "load_parameters_path=" + join_path(destination, kOrbaxItems));
  NamedFiles files;
  if (source.tokenizer) {
    files = tokenizer_files_for(source.config, *source.tokenizer, "").value();
    arguments.insert(arguments.end(),
                     {"tokenizer_type=huggingface", "tokenizer_path=" + destination});
    if (!source.config.flag("add_bos")) arguments.emplace_back("add_bos=false");
  }
  for (std::string& word : arguments) word = shell_quoted(word);
  files[kMaxTextArgumentsFile] = join(arguments, " ") + '\n';

  PartialOutput output(options.destination);
  for (const auto& [name, contents] : files) write_file(join_path(output.folder(), name), contents);
  write_orbax_checkpoint(
      output.folder(), source.tensors,
      {scan, untrained_tensors(source.model), options.dtype.value_or(DType::kFloat32),
       options.block_bytes},
      [&](const std::string& name, const Box& box) { return source.read(name, box); });
  output.finish();
  return source.parameters;
}

std::string saved_maxtext_arguments(const std::string& destination) {
  constexpr int64_t kMaxBytes = 1 << 20;
  return std::string(
      trim(read_file(join_path(expand_home(destination), kMaxTextArgumentsFile), kMaxBytes)));
}

}  // namespace weft
