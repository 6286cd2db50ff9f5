#include <csignal>
#include <cstring>

#include "weft/base/log.h"
#include "weft/base/stop_signal.h"
#include "weft/cli/commands.h"
#include "weft/cluster/tcp/socket.h"
#include "weft/io/module.h"
#include "weft/serve/api.h"

namespace weft {
namespace {

std::unique_ptr<HttpServer> listen(const ServeFlags& flags, Api& api, int64_t seats,
                                   int64_t body_bytes) {
  constexpr int64_t kSpareConnections = 512;  // For those that are idle, or are being refused.
  const std::vector<tcp::Address> addresses = tcp::Address::of(flags.host, flags.port);
  if (addresses.empty()) fail("--host {}: there is no such address", excerpt(flags.host));
  auto* const start = reinterpret_cast<StartHttpServer*>(module_entry("server", "weft serve"));
  std::unique_ptr<HttpServer> server(start(
      {addresses[0].storage, body_bytes, static_cast<int>(seats + flags.queue + kSpareConnections),
       [&](const Incoming& incoming) { return api.screen(incoming); },
       [&](const Incoming& incoming) { return api.answer(incoming); }}));
  if (!server)
    fail("cannot listen at {}, port {}: {}; choose another --port or --host", flags.host,
         flags.port, std::strerror(errno));
  return server;
}

void wait_until(FunctionRef<bool()> holds) {
  while (!holds()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
}

}  // namespace

int serve_command(const ConfigSources& sources, const ServeFlags& flags) {
  std::signal(SIGPIPE, SIG_IGN);
  return run_decoding(sources, Job::kDecode, true, [&](LoadedModel& model) {
    const ServedModel served(model, flags.name);
    if (!served.chat_template)
      log_warning("/v1/chat/completions will refuse: {}", served.chat_obstacle);
    if (trim(flags.api_key).empty() && !flags.host.starts_with("127.") &&
        !contains({"localhost", "::1"}, flags.host))
      log_warning("anyone who can reach {} can use the model; set WEFT_API_KEY", flags.host);
    Engine engine(model.config, model.runner, model.tokenizer, flags.queue);
    Api api(served, engine, flags.api_key);
    const StopSignal signal;
    const std::unique_ptr<HttpServer> server =
        listen(flags, api, engine.cache().seats, max_body_bytes(served));
    log_info("serving {} at http://{}:{}/v1, {} requests at once, each of up to {} tokens",
             served.name,
             flags.host.find(':') == std::string::npos ? flags.host : '[' + flags.host + ']',
             server->port(), engine.cache().seats, served.max_length);

    wait_until([] { return StopSignal::received() != 0; });
    api.drain();
    server->stop_accepting();
    log_info("stopping once {} request(s) have their answers", server->open_requests());
    wait_until([&] { return server->open_requests() == 0; });
    return 0;
  });
}

}  // namespace weft
