// weft._native, on which python/weft builds. Its types are in python/weft/_native.pyi.
#include <nanobind/nanobind.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <nlohmann/json.hpp>

#include "weft/backend/plugins.h"
#include "weft/base/error.h"
#include "weft/base/resources.h"
#include "weft/cli/commands.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/io/remote/object_store.h"
#include "weft/job/training.h"
#include "weft/plan/hardware_peaks.h"
#include "weft/python/call.h"
#include "weft/python/model.h"
#include "weft/tune/finetune.h"

namespace weft::python {
namespace {

namespace nb = nanobind;

// Gives the run's folder.
std::string train_run(Call& call, const Strings& arguments) {
  std::string folder;
  call.run([&] {
    const Stopwatch since_launch;
    run_job(sources_of(arguments), Job::kTrain, [&](const JobSpec& job, Runtime& runtime) {
      folder = join_path(job.config.text("base_output_directory"), job.config.text("run_name"));
      HardwarePeaks peaks = plan::hardware_peaks(job.config, runtime.backend(), job.devices);
      peaks.since_launch = since_launch;
      return train(job, runtime, peaks);
    });
  });
  return folder;
}

// Gives the run's summary, as JSON.
std::string finetune_run(Call& call, const Strings& arguments, const std::string& model,
                         const std::string& data, const std::string& output, bool is_verbose) {
  const FinetuneFlags flags = {model, data, output, is_verbose};
  std::string summary;
  call.run([&] {
    if (finetune_command(sources_of(arguments), flags) == 0)
      summary = dump_json(read_json(join_path(finetune_folder(flags), tune::kSummaryFile)));
  });
  return summary;
}

// These two log their JSON as a result.
void simulate_run(Call& call, const Strings& arguments, const std::string& hardware,
                  const std::string& trace) {
  call.run([&] {
    simulate_command(sources_of(arguments), {.hardware = hardware, .trace = trace, .json = true});
  });
}

void plan_run(Call& call, const Strings& arguments, const std::string& hardware,
              double global_batch_tokens, double tokens, double chip_hour_price,
              double memory_margin_percent, int64_t count, bool verify) {
  call.run([&] {
    plan_command(sources_of(arguments), {hardware, global_batch_tokens, tokens, chip_hour_price,
                                         memory_margin_percent, count, verify, true});
  });
}

std::unique_ptr<Model> load_for(Call& call, const std::string& path, const Strings& arguments) {
  std::unique_ptr<Model> model;
  call.run([&] { model = std::make_unique<Model>(path, sources_of(arguments)); });
  return model;
}

// Takes and gives JSON.
std::string answer_with(Model& model, Call& call, const std::string& request) {
  Strings answers;
  call.run([&] { answers = model.answer(parse_ordered_json(request)); });
  return dump_json(answers);
}

void define_module(nb::module_& module) {
  using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
  nb::set_leak_warnings(false);  // A notebook's models are still alive at its exit.
  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  module.attr("version") = WEFT_VERSION;
  module.def("cache_directory", xla::cache_directory);
  module.def("close_stores", close_stores, WithoutGil());
  module.def("release_free_memory", release_free_memory, WithoutGil());
  module.def("load", load_for, WithoutGil());
  module.def("train", train_run, WithoutGil());
  module.def("finetune", finetune_run, WithoutGil());
  module.def("simulate", simulate_run, WithoutGil());
  module.def("plan", plan_run, WithoutGil());
  nb::class_<Call>(module, "Call").def(nb::init<Call::Listener>()).def("stop", &Call::stop);
  nb::class_<Model>(module, "Model").def("answer", answer_with, WithoutGil());
}

}  // namespace
}  // namespace weft::python

NB_MODULE(_native, module) { weft::python::define_module(module); }
