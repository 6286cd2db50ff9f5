#include "weft/job/convert.h"

#include <map>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/checkpoint/partial_output.h"
#include "weft/cli/commands.h"
#include "weft/job/convert_gguf.h"
#include "weft/job/convert_orbax.h"

namespace weft {
namespace {

// With the format that the destination implies, and Weft's names in place of llama.cpp's.
ConvertFlags in_own_words(ConvertFlags flags) {
  if (to_lower(flags.destination).ends_with(".gguf")) {
    if (!contains({"", "gguf"}, flags.format))
      fail("--to {} writes a folder; remove it, or choose a name without .gguf", flags.format);
    flags.format = "gguf";
  }
  const std::map<std::string, std::string> names = {{"f32", "float32"},
                                                    {"f16", "float16"},
                                                    {"bf16", "bfloat16"},
                                                    {"q8_0", "int8"},
                                                    {"q4_0", "int4"}};
  if (flags.dtype.starts_with('q') && flags.quantize.empty())
    std::swap(flags.dtype, flags.quantize);
  if (flags.quantize.starts_with('q') && flags.format != "gguf")
    fail("{} is a type of GGUF's; end the destination in .gguf", flags.quantize);
  for (std::string* type : {&flags.dtype, &flags.quantize}) {
    if (names.contains(*type)) *type = names.at(*type);
  }
  return flags;
}

std::optional<GgufType> chosen_gguf_type(const ConvertFlags& flags) {
  if (!flags.dtype.empty() && !flags.quantize.empty())
    fail("a GGUF file has one type; give --dtype or --quantize, and not both");
  if (flags.calibration_tokens.value_or(0) > 0)
    fail("GGUF's types are rounded without calibration; remove --calibration-tokens");
  const std::map<std::string, GgufType> types = {{"float32", GgufType::kF32},
                                                 {"float16", GgufType::kF16},
                                                 {"bfloat16", GgufType::kBF16},
                                                 {"int8", GgufType::kQ8},
                                                 {"int4", GgufType::kQ4}};
  const auto found = types.find(flags.dtype + flags.quantize);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

ConversionOptions conversion_options(const ConvertFlags& flags) {
  if (flags.format == "gguf") {
    return {.destination = flags.destination,
            .format = ModelFormat::kGguf,
            .gguf_type = chosen_gguf_type(flags)};
  }
  if (flags.format.empty() && flags.quantize.empty())
    fail(
        "give --to hf, --to orbax, --to weft, --to peft or --quantize, or end the destination in "
        ".gguf");
  if (!contains({"hf", "orbax"}, flags.format) && !flags.dtype.empty() && flags.dtype != "float32")
    fail("Weft's checkpoints hold float32, or what --quantize makes; remove --dtype");
  if (contains({"hf", "orbax", "peft"}, flags.format) && !flags.quantize.empty())
    fail("--quantize writes Weft's format; remove --to {}", flags.format);

  ConversionOptions options = {flags.destination};
  if (flags.format == "hf") options.format = ModelFormat::kHuggingFace;
  if (flags.format == "orbax") options.format = ModelFormat::kOrbax;
  if (flags.format == "peft") options.format = ModelFormat::kPeft;
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16, DType::kFloat16}) {
    if (flags.dtype == name_of(dtype)) options.dtype = dtype;
  }
  if (!flags.quantize.empty())
    options.weights = flags.quantize == "int8" ? NumberFormat::kInt8 : NumberFormat::kInt4;
  return options;
}

}  // namespace

int convert_command(ConfigSources sources, const ConvertFlags& flags) {
  const ConversionOptions options = conversion_options(in_own_words(flags));
  try {
    log_result("wrote {}: {} parameters", flags.destination,
               run_conversion(std::move(sources), flags.source, options, flags.calibration_tokens));
    if (options.format == ModelFormat::kGguf)
      log_result("Run it with llama.cpp, or with Ollama:\n{}",
                 commands_to_run_gguf(flags.destination));
    if (options.format == ModelFormat::kOrbax)
      log_result("MaxText loads it with:\n{}", saved_maxtext_arguments(flags.destination));
  } catch (const Interrupted& stop) {
    log_info("{}", stop.what());
    return status_after_signal(stop.signal);
  }
  return 0;
}

}  // namespace weft
