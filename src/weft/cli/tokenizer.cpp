#include <fmt/ranges.h>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/cli/commands.h"
#include "weft/data/sample.h"
#include "weft/io/file.h"
#include "weft/io/lines.h"
#include "weft/io/paths.h"
#include "weft/job/job_config.h"
#include "weft/job/options/data.h"
#include "weft/job/options/tokenizer.h"
#include "weft/tokenizer/training.h"

namespace weft {
namespace {

// Prints what `convert` makes of the prompt if that is set, or else of each line of the input.
int convert_lines(const Config& config, FunctionRef<std::string(std::string_view)> convert) {
  if (config.is_set("prompt")) {
    log_result("{}", convert(config.text("prompt")));
    return 0;
  }
  for_each_line("/dev/stdin", [&](const Line& line) {
    with_context([&] { log_result("{}", convert(line.text)); }, "line {} of the input",
                 line.number);
    return true;
  });
  return 0;
}

}  // namespace

int tokenizer_train_command(const ConfigSources& sources, bool overwrite) {
  const Config config = load_config_and_token(sources);
  const std::string& path = config.text("tokenizer_path");
  if (path.empty()) fail("tokenizer_path is not set; give the file to write");
  if (path_exists(path) && !overwrite)
    fail("{} exists; choose another tokenizer_path, or add --force", path);
  DataOptions data = data_options(config, Split::kTrain);
  if (data.is_synthetic) data.files = data_files(config, Split::kTrain);
  const Strings documents = sample_text(data, config.integer("max_corpus_chars"));
  make_directories(parent_of(path));
  const Tokenizer tokenizer = train_tokenizer(documents, config.integer("vocab_size"));
  replace_file(path, tokenizer.file_contents());
  log_result("wrote {}: {} tokens, from {} documents", path, tokenizer.size(), documents.size());
  return 0;
}

int tokenizer_encode_command(const ConfigSources& sources) {
  const Config config = load_config_and_token(sources);
  const Tokenizer tokenizer = load_tokenizer(tokenizer_options(config));
  const Framing framing = framing_for(tokenizer_options(config).framing, tokenizer);
  return convert_lines(config, [&](std::string_view text) {
    return fmt::format("{}", fmt::join(framing.apply(tokenizer.encode(text)), " "));
  });
}

int tokenizer_decode_command(const ConfigSources& sources) {
  const Config config = load_config_and_token(sources);
  const Tokenizer tokenizer = load_tokenizer(tokenizer_options(config));
  return convert_lines(config, [&](std::string_view ids) {
    // It undoes `encode`, and so drops what that adds.
    Tokens tokens = parse_token_ids(ids);
    if (config.flag("add_eos") && !tokens.empty() && tokens.back() == tokenizer.eos())
      tokens.pop_back();
    if (config.flag("add_bos") && !tokens.empty() && tokens[0] == tokenizer.bos())
      tokens.erase(tokens.begin());
    return tokenizer.decode(tokens);
  });
}

}  // namespace weft
