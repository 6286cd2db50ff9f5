#include <CLI/CLI.hpp>
#include <csignal>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/cli/commands.h"
#include "weft/cluster/launcher.h"

namespace weft {
namespace {

int run(int argc, char** argv) {
  constexpr int kUsageStatus = 2;
  CLI::App app("Trains and runs language models from MaxText's configuration.", "weft");
  app.set_version_flag("--version", "weft " WEFT_VERSION);
  app.require_subcommand(1);
  app.footer("Most commands take [file.yml] key=value ...; `weft config --keys` lists the keys.");

  ConfigSources sources = {.environment = process_environment(), .processes = launched_processes()};
  int status = 0;
  const auto add = [&](CLI::App& parent, const char* name, const char* help,
                       const std::function<int(const ConfigSources&)>& command) {
    CLI::App* added = parent.add_subcommand(name, help);
    added->add_option("settings", sources.arguments, "An optional YAML file, then key=value")
        ->type_name("");
    added->callback([&, command] { status = command(sources); });
    return added;
  };

  add(app, "train", "Train a model, or resume its run", train_command);
  add(app, "decode", "Continue a prompt with the weights at load_parameters_path", decode_command);

  bool as_json = false;
  add(app, "compile", "Compile the train step for compile_topology, and say whether it fits",
      [&](const ConfigSources& given) { return compile_command(given, as_json); })
      ->add_flag("--json", as_json, "Print the result as one JSON object");
  add(app, "devices", "Show the devices that a job would use", devices_command);

  Strings plugin_names;
  std::string wheel;
  CLI::App* plugins =
      app.add_subcommand("plugins", "List or install the PJRT plugins that drive XLA");
  plugins->require_subcommand(1);
  plugins->add_subcommand("list", "Show which plugins are found, and where")->callback([&] {
    status = plugins_list_command();
  });
  CLI::App* install =
      plugins->add_subcommand("install", "Fetch the makers' pinned plugins into the cache");
  install->add_option("names", plugin_names, "cpu, cuda or tpu")->required()->type_name("");
  install->add_option("--wheel", wheel, "Take it from this file, and download nothing")
      ->type_name("FILE");
  install->callback([&] { status = plugins_install_command(plugin_names, wheel); });

  ConfigFlags flags;
  CLI::App* config =
      add(app, "config", "Resolve and check a configuration, and print what is not at its default",
          [&](const ConfigSources& given) { return config_command(given, flags); });
  CLI::Option* json = config->add_flag("--json", flags.json, "Print every key as one JSON object");
  CLI::Option* keys =
      config->add_flag("--keys", flags.keys, "List the keys that work, with their help");
  config
      ->add_option("--explain", flags.explain,
                   "Give a key's help, its value and the layer that set it")
      ->type_name("KEY")
      ->excludes(json, keys);
  keys->excludes(json);

  bool overwrite = false;
  CLI::App* tokenizer = app.add_subcommand("tokenizer", "Train or apply a SentencePiece tokenizer");
  tokenizer->require_subcommand(1);
  add(*tokenizer, "train",
      "Learn vocab_size tokens from grain_train_files, and write tokenizer_path",
      [&](const ConfigSources& given) { return tokenizer_train_command(given, overwrite); })
      ->add_flag("--force", overwrite, "Replace the file if it exists");
  add(*tokenizer, "encode", "Print the token ids of prompt, or of each line of the input",
      tokenizer_encode_command);
  add(*tokenizer, "decode", "Print the text of the ids in prompt, or in each line of the input",
      tokenizer_decode_command);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageStatus;
  }
  return status;
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A file-size limit then fails the write, with a message.
  try {
    return weft::run(argc, argv);
  } catch (const weft::Error& error) {
    weft::log_line(weft::LogLevel::kError, error.what());
  } catch (const std::bad_alloc&) {
    weft::log_line(weft::LogLevel::kError, "out of memory");
  } catch (const std::exception& error) {
    weft::log_line(weft::LogLevel::kError,
                   std::string("a fault in Weft, please report it: ") + error.what());
  }
  return 1;
}
