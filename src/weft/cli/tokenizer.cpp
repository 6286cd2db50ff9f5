#include <fmt/ranges.h>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/random.h"
#include "weft/cli/commands.h"
#include "weft/data/documents.h"
#include "weft/io/file.h"
#include "weft/io/lines.h"
#include "weft/io/paths.h"
#include "weft/tokenizer/training.h"

namespace weft {
namespace {

// A random sample, so that every file counts when there is more text than the limit.
Strings sample_documents(const Config& config) {
  const DocumentFiles files(config, Split::kTrain);
  const RandomKey key = split_words(config.integer("data_shuffle_seed"));
  const int64_t records = files.corpus().size();
  Strings documents;
  int64_t room = config.integer("max_corpus_chars");
  for (int64_t i = 0; i < records && room > 0; ++i) {
    documents.push_back(files.text(shuffled_index(key, i, records)));
    room -= std::ssize(documents.back());
  }
  return documents;
}

// Prints what `convert` makes of the prompt if that is set, or else of each line of the input.
int convert_lines(const Config& config, FunctionRef<std::string(std::string_view)> convert) {
  if (config.is_set("prompt")) {
    log_result("{}", convert(config.text("prompt")));
    return 0;
  }
  for_each_line("/dev/stdin", [&](const Line& line) {
    try {
      log_result("{}", convert(line.text));
    } catch (const Error& error) {
      fail("line {} of the input: {}", line.number, error.what());
    }
    return true;
  });
  return 0;
}

}  // namespace

int tokenizer_train_command(const ConfigSources& sources, bool overwrite) {
  const Config config = load_config(sources);
  const std::string& path = config.text("tokenizer_path");
  if (path.empty()) fail("tokenizer_path is not set; give the file to write");
  require_local(path);
  if (path_exists(path) && !overwrite)
    fail("{} exists; choose another tokenizer_path, or add --force", path);
  const Strings documents = sample_documents(config);
  make_directories(parent_of(path));
  const Tokenizer tokenizer = train_tokenizer(documents, config.integer("vocab_size"));
  replace_file(path, tokenizer.file_contents());
  log_result("wrote {}: {} tokens, from {} documents", path, tokenizer.size(), documents.size());
  return 0;
}

int tokenizer_encode_command(const ConfigSources& sources) {
  const Config config = load_config(sources);
  const Tokenizer tokenizer = Tokenizer::load(config.text("tokenizer_path"));
  const Framing framing = tokenizer.framing(config.flag("add_bos"), config.flag("add_eos"));
  return convert_lines(config, [&](std::string_view text) {
    return fmt::format("{}", fmt::join(framing.apply(tokenizer.encode(text)), " "));
  });
}

int tokenizer_decode_command(const ConfigSources& sources) {
  const Config config = load_config(sources);
  const Tokenizer tokenizer = Tokenizer::load(config.text("tokenizer_path"));
  return convert_lines(
      config, [&](std::string_view ids) { return tokenizer.decode(parse_token_ids(ids)); });
}

}  // namespace weft
