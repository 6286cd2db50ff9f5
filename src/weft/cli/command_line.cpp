#include "weft/cli/command_line.h"

#include <CLI/CLI.hpp>
#include <csignal>
#include <sstream>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/output.h"
#include "weft/cli/command_help.h"
#include "weft/cli/command_mistakes.h"
#include "weft/cli/commands.h"
#include "weft/cli/completions.h"
#include "weft/cli/secret_arguments.h"
#include "weft/cli/signals.h"
#include "weft/cli/version.h"
#include "weft/cluster/launcher.h"
#include "weft/io/remote/object_store.h"
#include "weft/job/model_argument.h"

namespace weft {
namespace {

void list_commands(const CLI::App& command, const std::string& path,
                   std::vector<CommandWords>& all) {
  CommandWords own = {path};
  for (const CLI::Option* option : command.get_options()) {
    own.takes_keys |= option->get_name() == "settings";
    for (const std::string& name : option->get_lnames()) own.words.push_back("--" + name);
  }
  for (const CLI::App* inner : command.get_subcommands({})) {
    own.words.push_back(inner->get_name());
    list_commands(*inner, path + ' ' + inner->get_name(), all);
  }
  all.push_back(std::move(own));
}

// `placeholder` stands for the value in the help.
template <typename Value>
CLI::Option* add_value(CLI::App& command, const char* name, const char* placeholder, Value& value,
                       const char* help) {
  return command.add_option(name, value, help)->type_name(placeholder);
}

template <typename Number>
CLI::Option* add_number(CLI::App& command, const char* name, Number& value, const char* help,
                        const CLI::Validator& valid) {
  return command.add_option(name, value, help)->check(valid)->capture_default_str();
}

void add_patterns(CLI::App& command, const char* name, Strings& patterns, const char* help) {
  add_value(command, name, "PATTERN", patterns, help)->allow_extra_args(false);
}

CLI::Option* add_one_of(CLI::App& command, const char* name, std::string& value,
                        const Strings& choices, const char* help) {
  return command.add_option(name, value, help)->transform(CLI::IsMember(choices, CLI::ignore_case));
}

CLI::Option* add_hardware(CLI::App& command, std::string& file) {
  return add_value(command, "--hardware", "FILE", file,
                   "A chip's description, in place of a built-in one");
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", [] { return describe_build(WEFT_VERSION); });
    app_.require_subcommand(1);
    app_.formatter(help_formatter());
    add_finetune();
    add(app_, "train", "Train a model, or resume its run", train_command);
    add_decoding();
    add_serving();
    add(app_, "compile", "Compile the train step for compile_topology, and say whether it fits",
        with(compile_command, as_json_))
        ->add_flag("--json", as_json_, "Print the result as one JSON object");
    add(app_, "devices", "Show the devices that a job would use", devices_command);
    add_planning();
    add_reports();
    add_bench();
    add_plugins();
    add_config();
    add_convert();
    add_data();
    add_tokenizer();
    app_.add_subcommand("completions", "Print a script that completes commands and keys in bash")
        ->callback([this] {
          std::vector<CommandWords> all;
          list_commands(app_, "weft", all);
          log_result("{}", trim(bash_completions(all)));
        });
  }

  int run(Strings arguments) {
    constexpr int kUsageStatus = 2;
    if (arguments.empty()) {
      log_info("{}", app_.help());
      return kUsageStatus;
    }
    if (arguments[0] == "help") {
      arguments.erase(arguments.begin());
      arguments.emplace_back("--help");
    }
    if (const std::optional<std::string> mistake = find_mistake(app_, arguments)) {
      log_line(LogLevel::kError, *mistake);
      return kUsageStatus;
    }
    try {
      app_.parse(Strings(arguments.rbegin(), arguments.rend()));
    } catch (const CLI::ParseError& error) {
      std::ostringstream text;
      const bool is_help = app_.exit(error, text, text) == 0;
      log_line(is_help ? LogLevel::kResult : LogLevel::kError, std::string(trim(text.view())));
      return is_help ? 0 : kUsageStatus;
    }
    return status_;
  }

 private:
  using Command = std::function<int(const ConfigSources&)>;

  // The flags are read when the command runs, and so after they are parsed.
  static Command with(auto command, const auto& flags) {
    return [command, &flags](const ConfigSources& given) { return command(given, flags); };
  }

  CLI::App* with_settings(CLI::App* added, const Command& command) {
    add_value(*added, "settings", "", sources_.arguments, "An optional YAML file, then key=value");
    return added->callback([this, command] { status_ = command(sources_); });
  }

  CLI::App* add(CLI::App& parent, const char* name, const char* help, const Command& command) {
    return with_settings(parent.add_subcommand(name, help), command);
  }

  // For a command whose first argument may be a model, and whose second may be its `data`.
  CLI::App& add_for_model(const char* name, const char* help, const Command& command,
                          std::string* data = nullptr) {
    return *add(app_, name, help, [command, data](ConfigSources sources) {
      const Strings words = take_bare_words(sources.arguments, data == nullptr ? 1 : 2);
      refuse_second_adapter(sources.arguments);
      if (!words.empty()) {
        use_model(words[0], sources);
        // It would only repeat the command.
        if (!preview_config(sources).is_set("log_config"))
          sources.arguments.emplace_back("log_config=false");
      }
      if (words.size() > 1) *data = words[1];
      return command(sources);
    });
  }

  CLI::App& add_group(const char* name, const char* help) {
    return *app_.add_subcommand(name, help)->require_subcommand(1);
  }

  void add_finetune() {
    CLI::App* finetune =
        app_.add_subcommand("finetune", "Tune a model on a file of examples, with no keys needed");
    add_value(*finetune, "MODEL", "", finetune_.model, "A Hub name, a folder or a run")->required();
    add_value(*finetune, "DATA", "", finetune_.data, "A file, a glob, a folder or a Hub data set")
        ->required();
    add_value(*finetune, "-o,--output", "RUN", finetune_.output,
              "The run's folder; by default in runs/");
    finetune->add_flag("--verbose", finetune_.is_verbose, "Log all that `weft train` does too");
    with_settings(finetune, with(finetune_command, finetune_));
  }

  void add_decoding() {
    add_for_model("chat", "Talk with a model", chat_command);
    CLI::App& decode = add_for_model("decode", "Continue a prompt, or answer a file of prompts",
                                     with(decode_command, decode_));
    CLI::Option* input =
        add_value(decode, "-i,--input", "FILE", decode_.input,
                  "Lines of text, or rows of JSONL, CSV or Parquet; - is the standard input");
    add_value(decode, "-o,--output", "FILE", decode_.output,
              "Write the answers to a .jsonl, .csv or .txt file")
        ->needs(input);
    add_value(decode, "--max-tokens", "INT", decode_.max_tokens, "The most tokens in an answer")
        ->check(CLI::Range(1, 1 << 30));
    CLI::Option* schema = add_value(decode, "--schema", "FILE", decode_.schema,
                                    "A JSON schema, or its text, that each answer must follow");
    add_value(decode, "--choice", "TEXT", decode_.choices, "One of the possible answers; repeat it")
        ->allow_extra_args(false)
        ->excludes(schema);
    decode.add_flag("--use_tunix")->description("A flag of MaxText's vllm_decode, with no effect");

    CLI::App& eval = add_for_model("eval", "Measure a model's loss, token accuracy and exact match",
                                   with(eval_command, eval_), &eval_.data);
    eval.add_flag("--train", eval_.is_training_data, "Take the training data instead");
    eval.add_option("--rows", eval_.rows, "Rows to score, if not those of eval_steps, or all")
        ->check(CLI::NonNegativeNumber);
    add_value(eval, "--answers", "INT", eval_.answers,
              "Answers to generate for exact match, if not one for each example; 0 is none")
        ->check(CLI::NonNegativeNumber);
    eval.add_flag("--json", eval_.json, "Print the result as one JSON object");
  }

  void add_serving() {
    CLI::App& serve =
        add_for_model("serve", "Answer OpenAI's API with a model", with(serve_command, serve_));
    add_number(serve, "--port", serve_.port, "0 takes any that is free", CLI::Range(0, 65535));
    serve.add_option("--host", serve_.host, "The address to listen at")->capture_default_str();
    serve.add_option("--api-key", serve_.api_key, "The bearer token that requests must have")
        ->envname("WEFT_API_KEY");
    add_patterns(serve, "--allow-host", serve_.allowed_hosts,
                 "A further name by which clients reach a server that has no key");
    add_patterns(serve, "--allow-origin", serve_.allowed_origins,
                 "A site whose pages may use the server, such as https://chat.example");
    add_number(serve, "--client-timeout", serve_.client_timeout,
               "Seconds after which an idle or slow client is dropped", CLI::Range(1, 86400));
    serve.add_option("--name", serve_.name, "The model's name in requests, if not its path's");
    add_value(serve, "--adapter", "[NAME=]PATH", serve_.adapters,
              "A LoRA adapter that requests can choose by that name; repeat it for more")
        ->allow_extra_args(false);
    add_value(serve, "--lora-modules", "NAME=PATH", serve_.lora_modules,
              "The same for several at once, as in vLLM");
    add_number(serve, "--queue", serve_.queue, "Requests that may wait; more get 429",
               CLI::Range(0, 4096));
  }

  void add_planning() {
    CLI::App& simulate =
        *add(app_, "simulate",
             "Estimate the step time and memory of a run, or of a dump from `weft compile`",
             with(simulate_command, simulate_));
    simulate.add_flag("--json", simulate_.json, "Print the result as one JSON object");
    add_value(simulate, "--trace", "FILE", simulate_.trace, "Write a timeline for Perfetto");
    add_value(simulate, "--dimension", "NAME=VALUE", simulate_.dimensions,
              "Add one to estimated_cost_ns.jsonl")
        ->allow_extra_args(false);
    add_hardware(simulate, simulate_.hardware);

    CLI::App& plan =
        *add(app_, "plan",
             "Search for the best layout with memory to spare, keeping the keys that are set",
             with(plan_command, plan_));
    const CLI::Validator positive(
        [](const std::string& text) {
          const double value = std::strtod(text.c_str(), nullptr);
          return value > 0 && value < 1e18 ? ""
                                           : "write a positive number, such as 4194304 or 15e12";
        },
        "");
    plan.add_option("--global-batch-tokens", plan_.global_batch_tokens, "The tokens in a step")
        ->check(positive);
    CLI::Option* tokens =
        plan.add_option("--tokens", plan_.tokens, "The tokens to train on, for the days")
            ->check(positive);
    plan.add_option("--chip-hour-price", plan_.chip_hour_price,
                    "The price of one chip for an hour, for the cost")
        ->check(positive)
        ->needs(tokens);
    plan.add_option("--memory-margin", plan_.memory_margin_percent,
                    "The part of a device's memory, and of its host's, to keep free")
        ->transform(CLI::Validator(
            [](std::string& text) {
              if (text.ends_with('%')) text.pop_back();
              const double value = std::strtod(text.c_str(), nullptr);
              // 0.1 is more likely a share than a tenth of a percent.
              return value == 0 || (value >= 1 && value <= 90)
                         ? ""
                         : "write a percentage from 1 to 90, such as 10, or 0 for none";
            },
            ""))
        ->type_name("PERCENT")
        ->capture_default_str();
    add_number(plan, "--count", plan_.count, "Layouts to show", positive);
    plan.add_flag(
        "--verify", plan_.verify,
        "Confirm the winner's memory with the real compiler, which may clear one in the margin");
    plan.add_flag("--json", plan_.json, "Print a JSON list, best first");
    add_hardware(plan, plan_.hardware);

    CLI::App& calibrate =
        *add(app_, "calibrate",
             "Measure this machine for `weft simulate`, or fit chips to measured runs",
             with(calibrate_command, calibrate_));
    CLI::Option* output = add_value(calibrate, "-o,--output", "FILE", calibrate_.output,
                                    "The file to write, if not the one in the cache");
    CLI::Option* runs = add_value(calibrate, "--runs", "RUN", calibrate_.runs,
                                  "Fit chips to runs' folders, a folder of them, or a table "
                                  "of name, step_seconds and args");
    calibrate.add_flag("--save", calibrate_.save, "Keep a table's runs, as a folder's are kept")
        ->needs(runs)
        ->excludes(output);
    CLI::Option* seconds =
        add_number(calibrate, "--seconds", calibrate_.seconds, "How long to measure for", positive)
            ->excludes(runs);
    calibrate
        .add_option_function<Strings>(
            "--forget",
            [this](Strings names) {
              std::erase(names, "");
              calibrate_.forget = std::move(names);
            },
            "Remove the named runs or chips from the calibration, or else all")
        ->expected(0, -1)
        ->type_name("NAME")
        ->excludes(output, runs, seconds);
    add_hardware(calibrate, calibrate_.hardware)->needs(runs);
  }

  void add_reports() {
    constexpr int kMostRuns = 64;
    constexpr const char* kRuns = "A run's folder, its TensorBoard events or its metrics_file";
    CLI::App& report = *app_.add_subcommand("report", "Write one HTML page about some runs");
    add_value(report, "runs", "", report_.runs, kRuns)->required()->expected(1, kMostRuns);
    add_value(report, "-o,--output", "FILE", report_.output, "The page to write")
        ->capture_default_str();
    report.callback([this] { status_ = report_command(report_); });

    CLI::App& compare =
        *app_.add_subcommand("compare", "Find the first step at which two runs diverge");
    add_value(compare, "runs", "", report_.runs, kRuns)->required()->expected(2);
    compare.add_option("--tolerance", report_.tolerance, "The relative difference to allow")
        ->capture_default_str();
    compare.callback([this] { status_ = compare_command(report_); });
  }

  void add_bench() {
    CLI::App& bench =
        *app_.add_subcommand("bench", "Run a recipe's matrix of cases, and keep their results");
    add_value(bench, "settings", "", sources_.arguments, "A recipe, then key=value");
    bench.add_flag("--dry-run", bench_.dry_run, "Print each case's commands, and run nothing");
    add_patterns(bench, "--exclude", bench_.excluded, "Leave out the cases of such names");
    add_value(bench, "--junit", "FILE", bench_.junit, "Write JUnit's XML");
    bench
        .add_flag("--resume", bench_.resume,
                  "Continue the last sweep, even if it finished or had other cases")
        ->excludes(bench.add_flag("--fresh", bench_.fresh,
                                  "Start again, even if the last sweep is unfinished"));
    bench.callback([this, &bench] {
      if (bench.get_subcommands().empty()) status_ = bench_command(sources_.arguments, bench_);
    });

    CLI::App& results = *bench.add_subcommand("results", "List, export or plot the results");
    add_patterns(results, "--recipe", bench_.filter.recipes, "Only the recipes of such names");
    add_patterns(results, "--model", bench_.filter.models, "Only the models of such names");
    add_patterns(results, "--hardware", bench_.filter.hardware, "Only the chips of such names");
    add_value(results, "--since", "YYYY-MM-DD", bench_.filter.since,
              "Only from this day on, in UTC");
    results.add_flag("--failed", bench_.filter.only_failed, "Only failures");
    results.add_flag("--regressions", bench_.regressions,
                     "Only cases whose newest run regressed; fail if there is one");
    results.add_flag("--json", bench_.json, "Print whole rows as a JSON list")
        ->excludes(results.add_flag("--csv", bench_.csv, "Print whole rows as CSV"));
    add_value(results, "--report", "FILE", bench_.report,
              "Plot each case's history in an HTML page");
    results.callback([this] { status_ = bench_results_command(bench_); });

    CLI::App& upload = *bench.add_subcommand("upload", "Send the queued rows to BigQuery");
    CLI::Option* project =
        upload.add_option("--project", bench_.project, "In place of each row's own");
    project->needs(upload.add_option("--dataset", bench_.dataset, "In place of each row's own")
                       ->needs(project));
    upload.callback([this] { status_ = bench_upload_command(bench_); });

    for (CLI::App* command : {&bench, &results}) {
      add_patterns(*command, "--filter", bench_.filter.cases, "Only the cases of such names");
      add_patterns(*command, "--owner", bench_.filter.labels.owners,
                   "Only the cases of such owners");
      add_patterns(*command, "--tag", bench_.filter.labels.tags, "Only the cases with such a tag");
    }
    for (CLI::App* command : {&bench, &results, &upload}) {
      add_value(*command, "-o,--output", "FOLDER", bench_.output, "Where logs and results.db are")
          ->capture_default_str();
      add_value(*command, "--db", "FILE", bench_.database, "The results, if they are elsewhere");
    }
  }

  void add_plugins() {
    CLI::App& plugins = add_group("plugins", "List or install the PJRT plugins that drive XLA");
    plugins.add_subcommand("list", "Show which plugins are found, and where")->callback([this] {
      status_ = plugins_list_command();
    });
    CLI::App* install =
        plugins.add_subcommand("install", "Fetch the makers' pinned plugins into the cache");
    add_value(*install, "names", "", plugin_names_, "cpu, cuda or tpu")->required();
    add_value(*install, "--wheel", "FILE", wheel_, "Take it from this file, and download nothing");
    install->callback([this] { status_ = plugins_install_command(plugin_names_, wheel_); });
  }

  void add_config() {
    CLI::App* config = add(
        app_, "config", "Resolve and check a configuration, and print what is not at its default",
        with(config_command, config_));
    CLI::Option* json =
        config->add_flag("--json", config_.json, "Print every key as one JSON object");
    CLI::Option* keys =
        config->add_flag("--keys", config_.keys, "List the keys that work, with their help");
    add_value(*config, "--explain", "KEY", config_.explain,
              "Give a key's help, its value and the layer that set it")
        ->excludes(json, keys);
    config->add_option("--for", config_.job, "Fail if this job would refuse the keys")
        ->check(CLI::IsMember({"train", "compile", "decode", "serve"}))
        ->excludes(keys);
    keys->excludes(json);
  }

  void add_convert() {
    CLI::App* convert =
        app_.add_subcommand("convert", "Write a checkpoint's weights in another format");
    add_value(*convert, "MODEL", "", convert_.source, "A run, a model's folder or a Hub name")
        ->required();
    add_value(*convert, "DESTINATION", "", convert_.destination,
              "A new folder, or a new .gguf file")
        ->required();
    add_one_of(*convert, "--to", convert_.format, {"hf", "gguf", "orbax", "weft", "peft"},
               "The format to write. peft takes a LoRA run's adapter alone; the others merge it");
    const CLI::Validator without_k_quants(
        [](const std::string& type) {
          const std::string name = to_lower(type);
          const bool is_other =
              name.starts_with("iq") || (name.starts_with('q') && name != "q8_0" && name != "q4_0");
          return is_other ? "for " + type + ", write an F16 file and give it to llama-quantize"
                          : "";
        },
        "");
    add_one_of(*convert, "--dtype", convert_.dtype,
               {"float32", "bfloat16", "float16", "f32", "bf16", "f16", "q8_0", "q4_0"},
               "The weights' type; by default float16 in GGUF, float32 in Orbax, or the base's")
        ->transform(without_k_quants);
    CLI::Option* quantize =
        add_one_of(*convert, "--quantize", convert_.quantize, {"int8", "int4", "q8_0", "q4_0"},
                   "Quantize the weights, in GGUF or in Weft's format")
            ->transform(without_k_quants);
    convert
        ->add_option_function<int64_t>(
            "--calibration-tokens",
            [this](int64_t tokens) { convert_.calibration_tokens = tokens; },
            "Tokens that the model samples to calibrate GPTQ: 16384 for int4, and 0 for int8")
        ->check(CLI::Range(0, 1 << 24))
        ->needs(quantize);
    with_settings(convert, with(convert_command, convert_));
  }

  void add_data() {
    CLI::App& data = add_group("data", "Inspect or pre-tokenize a run's data");
    CLI::App* inspect =
        add(data, "inspect", "Show rows as the model will see them, and how full they are",
            with(data_inspect_command, data_));
    add_number(*inspect, "--rows", data_.shown_rows, "Rows to show", CLI::NonNegativeNumber);
    add_number(*inspect, "--count", data_.counted_rows, "Rows to count; 0 is one whole epoch",
               CLI::NonNegativeNumber);
    inspect->add_flag("--json", data_.json, "Print one JSON object, with the rows' arrays");
    CLI::App* tokenize = add(data, "tokenize", "Write the documents as Megatron's token files",
                             with(data_tokenize_command, data_));
    add_value(*tokenize, "-o,--output", "FOLDER", data_.output, "The folder to write")->required();
    tokenize->add_flag("--force", data_.force, "Replace the token files in it");
    for (CLI::App* command : {inspect, tokenize})
      command->add_flag("--eval", data_.is_eval, "Take the evaluation data");
  }

  void add_tokenizer() {
    CLI::App& tokenizer = add_group("tokenizer", "Train or apply a tokenizer");
    add(tokenizer, "train",
        "Learn vocab_size SentencePiece tokens from the data, and write tokenizer_path",
        with(tokenizer_train_command, overwrite_))
        ->add_flag("--force", overwrite_, "Replace the file if it exists");
    add(tokenizer, "encode", "Print the token ids of prompt, or of each line of the input",
        tokenizer_encode_command);
    add(tokenizer, "decode", "Print the text of the ids in prompt, or in each line of the input",
        tokenizer_decode_command);
  }

  CLI::App app_{"Trains and runs language models from MaxText's configuration.", "weft"};
  ConfigSources sources_ = {.environment = process_environment(),
                            .processes = launched_processes()};
  int status_ = 0;
  bool as_json_ = false;
  bool overwrite_ = false;
  Strings plugin_names_;
  std::string wheel_;
  ConfigFlags config_;
  FinetuneFlags finetune_;
  ConvertFlags convert_;
  ServeFlags serve_;
  DecodeFlags decode_;
  EvalFlags eval_;
  DataFlags data_;
  SimulateFlags simulate_;
  PlanFlags plan_;
  CalibrateFlags calibrate_;
  ReportFlags report_;
  BenchFlags bench_;
};

int status_of(FunctionRef<int()> work) {
  try {
    return work();
  } catch (const Error& error) {
    log_line(LogLevel::kError, error.what());
  } catch (const std::bad_alloc&) {
    log_line(LogLevel::kError, "out of memory");
  } catch (const std::exception& error) {
    log_line(LogLevel::kError, std::string("a fault in Weft, please report it: ") + error.what());
  }
  return 1;
}

}  // namespace

int run_command_line(int argc, char** argv) {
  reserve_standard_streams();
  std::signal(SIGXFSZ, SIG_IGN);  // A file-size limit then fails the write, with a message.
  handle_stop_signals();
  const int status = status_of([&] {
    const Strings arguments = take_arguments(argc, argv);
    return CommandLine().run(arguments);
  });
  close_stores();
  const int output_status = status_of([] {
    require_output_written();
    return 0;
  });
  return status != 0 ? status : output_status;
}

}  // namespace weft
