#include <algorithm>
#include <csignal>
#include <cstring>

#include "weft/base/log.h"
#include "weft/base/resources.h"
#include "weft/base/stop_signal.h"
#include "weft/base/stopwatch.h"
#include "weft/cli/commands.h"
#include "weft/cluster/tcp/socket.h"
#include "weft/io/module.h"
#include "weft/job/serving.h"
#include "weft/serve/api.h"

namespace weft {
namespace {

int connection_limit(int64_t completions) {
  constexpr int64_t kSpareConnections = 1024;  // For those that are idle, or are being refused.
  constexpr int64_t kOtherFiles = 64;
  const int64_t possible = (raise_open_file_limit() - kOtherFiles) / 2;
  return static_cast<int>(std::clamp<int64_t>(possible, 1, completions + kSpareConnections));
}

std::unique_ptr<HttpServer> listen(const ServeFlags& flags, Api& api, int64_t batch_slots,
                                   int64_t body_bytes) {
  const std::vector<tcp::Address> addresses = tcp::Address::of(flags.host, flags.port);
  if (addresses.empty()) fail("--host {}: there is no such address", excerpt(flags.host));
  auto* const start = reinterpret_cast<StartHttpServer*>(module_entry("server", "weft serve"));
  std::unique_ptr<HttpServer> server(
      start({addresses[0].storage, body_bytes, kMaxHeldBodyBytes,
             connection_limit(batch_slots + flags.queue), flags.client_timeout,
             [&](const Incoming& incoming) { return api.screen(incoming); },
             [&](const Incoming& incoming) { return api.answer(incoming); }}));
  if (!server)
    fail("cannot listen at {}, port {}: {}; choose another --port or --host", flags.host,
         flags.port, std::strerror(errno));
  return server;
}

std::string root_url(const std::string& host, int port) {
  return fmt::format("http://{}:{}/", host.find(':') == std::string::npos ? host : '[' + host + ']',
                     port);
}

void tend_until(HttpServer& server, FunctionRef<bool()> holds) {
  for (Stopwatch since_tended; !holds();
       std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    if (since_tended.seconds() < 1) continue;
    server.drop_overdue();
    release_free_memory();
    since_tended = {};
  }
}

std::vector<NamedAdapter> named_adapters(const ServeFlags& flags) {
  std::vector<NamedAdapter> adapters;
  for (const Strings* given : {&flags.adapters, &flags.lora_modules})
    std::ranges::transform(*given, std::back_inserter(adapters), NamedAdapter::parse);
  return adapters;
}

int serve_offer(const ModelOffer& offer, const ServeFlags& flags, const Access& access) {
  LoadedModel& model = *offer.loaded;
  const ServedModels models(offer);
  const ServedModel& served = models.usual();
  if (!served.chat) log_warning("/v1/chat/completions will refuse: {}", served.chat_obstacle);
  if (access.is_open_to_network())
    log_warning("anyone who can reach {} can use the model; set WEFT_API_KEY", flags.host);
  Engine engine(model.options.scheduler, model.runner, model.tokenizer, flags.queue,
                model.draft.get(), offer.tokenizers_of_adapters());
  Api api(models, engine, access);
  const StopSignal signal;
  const std::unique_ptr<HttpServer> server =
      listen(flags, api, engine.cache().batch_slots, max_body_bytes(served));
  if (const Strings names = models.names(); names.size() > 1)
    log_info("a request's model may also be {}", join({names.begin() + 1, names.end()}, ", "));
  log_info("serving {} at {}v1, {} requests at once, each of up to {} tokens", served.name,
           root_url(flags.host, server->port()), engine.cache().batch_slots, served.max_length);
  // Browsers refuse the addresses that mean every interface.
  const bool is_everywhere = flags.host == "0.0.0.0" || flags.host == "::";
  log_info("chat with it in a browser at {}",
           root_url(is_everywhere ? "localhost" : flags.host, server->port()));

  tend_until(*server, [] { return StopSignal::received() != 0; });
  api.drain();
  server->stop_accepting();
  log_info("stopping once {} request(s) have their answers", server->open_requests());
  tend_until(*server, [&] { return server->open_requests() == 0; });
  return 0;
}

}  // namespace

int serve_command(const ConfigSources& sources, const ServeFlags& flags) {
  std::signal(SIGPIPE, SIG_IGN);
  const Access access(flags.api_key, flags.host, flags.allowed_hosts, flags.allowed_origins);
  return run_job(sources, Job::kDecode, [&](const JobSpec& job, Runtime& runtime) {
    std::vector<NamedAdapter> adapters = named_adapters(flags);
    save_quantized_once(job, runtime.processes());
    const ModelOffer offer = load_offer(job, runtime, flags.name, std::move(adapters));
    return lead_or_follow(
        *offer.loaded, [&](LoadedModel& /*model*/) { return serve_offer(offer, flags, access); });
  });
}

}  // namespace weft
