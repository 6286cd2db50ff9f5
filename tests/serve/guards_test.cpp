// Whom the server lets in, and what a client can make it hold.
#include <thread>

#include "support/server.h"
#include "support/text_run.h"
#include "weft/base/resources.h"
#include "weft/serve/access.h"

namespace weft::testing {
namespace {

class GuardedServer : public TextRun {
 protected:
  const Server& start(const std::string& more = "", const Strings& environment = {},
                      const std::string& launcher = "") {
    train("model", "steps=1");
    const std::string chat = "{% for m in messages %}{{ m.content }}{% endfor %}";
    return server_.emplace(
        launcher + "serve load_parameters_path=" + dir_.path("model") + ' ' + more,
        Strings{"chat_template_path=" + dir_.write("chat.jinja", chat)}, environment);
  }

  HttpResponse send(const std::string& method, const Strings& headers) const {
    return send_once({method, fmt::format("http://127.0.0.1:{}/v1/completions", server_->port()),
                      headers, R"({"prompt": "a", "max_tokens": 1})", false});
  }

  static std::string repeated(const std::string& item, int count) {
    return join(Strings(count, item), ",");
  }

  static bool is_closed(const tcp::Socket& socket) {
    std::array<std::byte, 1024> bytes = {};
    return !socket.receive_some(bytes);
  }

  std::optional<Server> server_;
};

TEST(ServerAccess, AHostMustBeOneThatNoStrangerCanRebind) {
  const auto refuses = [](const Access& access, const std::string& host) {
    return error_of([&] { access.require_known_site(host, ""); }) != "no error";
  };
  const Access local("", "127.0.0.1", {"*.Example.org:80"}, {});
  const Access container("", "0.0.0.0", {}, {});
  for (const char* host : {"", "localhost", "LOCALHOST.:80", "a.localhost", "127.0.0.1:8000",
                           "[::1]:8000", "192.0.2.7"}) {
    EXPECT_FALSE(refuses(local, host)) << host;
    EXPECT_FALSE(refuses(container, host)) << host;
  }
  for (const char* host :
       {"evil.example", "localhost.evil.example:8000", "127.0.0.1.evil.example", "evil.example.",
        "example.org.evil.example", "weft.local.evil.example"}) {
    EXPECT_TRUE(refuses(local, host)) << host;
    EXPECT_TRUE(refuses(container, host)) << host;
  }
  for (const char* host :
       {"a-service:8000", "host.docker.internal", "weft.team.svc.cluster.local"}) {
    EXPECT_TRUE(refuses(local, host)) << host;
    EXPECT_FALSE(refuses(container, host)) << host;
  }
  EXPECT_FALSE(refuses(local, "llm.example.org"));
  EXPECT_FALSE(refuses(Access("key", "127.0.0.1", {}, {}), "llm.example.com"));
  EXPECT_THAT(error_of([] { Access("", "::1", {"http://a"}, {}); }), HasSubstr("a name alone"));
  EXPECT_THAT(error_of([] { Access("", "::1", {}, {"a.example"}); }), HasSubstr("a scheme"));
}

TEST_F(GuardedServer, AForeignPageIsRefusedUnlessAllowed) {
  start("--allow-host llm.example --allow-origin https://chat.example/");
  const HttpResponse rebound = send("POST", {"Host: evil.example"});
  EXPECT_EQ(rebound.status, 403);
  EXPECT_THAT(rebound.body, HasSubstr("--allow-host evil.example"));
  for (const std::string origin : {"https://evil.example", "null", "http://localhost:1",
                                   "https://chat.example.evil.example"}) {
    const HttpResponse refused = send("POST", {"Origin: " + origin, "Content-Type: text/plain"});
    EXPECT_EQ(refused.status, 403) << origin;
    EXPECT_THAT(refused.body, HasSubstr("--allow-origin"));
    EXPECT_EQ(refused.header("access-control-allow-origin"), "");
  }
  EXPECT_EQ(send("POST", {"Host: llm.example", "Origin: https://llm.example"}).status, 200);
  const HttpResponse shared = send("POST", {"Origin: https://chat.example"});
  EXPECT_EQ(shared.status, 200);
  EXPECT_EQ(shared.header("access-control-allow-origin"), "https://chat.example");
  EXPECT_EQ(shared.header("vary"), "Origin");
}

TEST_F(GuardedServer, APreflightNeedsNoKeyButItsRequestDoes) {
  start("--allow-origin https://*.example", {"WEFT_API_KEY=open-sesame"});
  const auto preflight = [&](const std::string& origin) {
    return send("OPTIONS", {"Origin: " + origin, "Access-Control-Request-Method: POST",
                            "Access-Control-Request-Headers: authorization,content-type"});
  };
  const HttpResponse allowed = preflight("https://chat.example");
  EXPECT_EQ(allowed.status, 204);
  EXPECT_EQ(allowed.header("access-control-allow-origin"), "https://chat.example");
  EXPECT_EQ(allowed.header("access-control-allow-headers"), "authorization,content-type");
  EXPECT_EQ(preflight("https://evil.test").status, 401);
  const HttpResponse keyless =
      send("POST", {"Origin: https://chat.example", "Access-Control-Request-Method: POST"});
  EXPECT_EQ(keyless.status, 401);
  EXPECT_EQ(keyless.header("access-control-allow-origin"), "https://chat.example");
}

TEST_F(GuardedServer, ABodyIsRefusedBeforeItExpands) {
  const Server& server = start("max_target_length=20000");
  const std::string message = R"({"role":"user","content":"a"})";
  const auto refusal = [&](const std::string& route, const std::string& body) {
    const HttpResponse response = server.post("/v1/" + route, body);
    EXPECT_EQ(response.status, 400);
    return response.body;
  };
  EXPECT_THAT(refusal("chat/completions", R"({"messages":[)" + repeated(message, 120000) + "]}"),
              HasSubstr("100000 JSON values"));
  EXPECT_THAT(refusal("chat/completions", R"({"metadata":[)" + repeated("1", 120000) + "]}"),
              HasSubstr("100000 JSON values"));
  EXPECT_THAT(refusal("completions", R"({"prompt":[)" + repeated("[]", 120000) + "]}"),
              HasSubstr("100000 JSON values"));
  EXPECT_THAT(refusal("completions", R"({"n":60,"prompt":[)" + repeated("1", 120000) + "]}"),
              HasSubstr("120000 tokens, which is too many"));
  // Neither the text of a string nor white space counts as values.
  const Json quoting = {{"prompt", "a"}, {"max_tokens", 1}, {"user", repeated("\"[\n", 120000)}};
  EXPECT_EQ(server.post("/v1/completions", dump_json(quoting, 2)).status, 200);
  // Under 32 bytes for each token of the limit, so only counting a part of it can refuse it.
  EXPECT_THAT(refusal("completions", R"({"prompt":")" + repeated("q", 300000) + "\"}"),
              HasSubstr("599999 bytes, which is too many"));
  Json biased = {{"prompt", "a"}, {"n", 60}};
  for (int token = 0; token < 4000; ++token) biased["logit_bias"][std::to_string(token)] = 1;
  EXPECT_THAT(refusal("completions", dump_json(biased)), HasSubstr("times the completions"));
}

TEST_F(GuardedServer, LargeBodiesShareABudgetAndGiveItBack) {
  const Server& server = start();
  const std::string large = R"({"prompt": "a", "max_tokens": 1})" + std::string(100000, ' ');
  std::vector<tcp::Socket> unfinished;
  // One that meets the probe at the budget's edge is refused, so they keep coming until it is full.
  int status = 200;
  for (int i = 0; i < 300 && status == 200; ++i) {
    unfinished.push_back(server.send_raw(
        "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4194304\r\n\r\n" +
        large));
    if (i >= 63) status = server.post("/v1/completions", large).status;
  }
  EXPECT_EQ(status, 429);
  EXPECT_EQ(send("POST", {}).status, 200);
  unfinished.clear();
  for (int i = 0; i < 3000 && status != 200; ++i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    status = server.post("/v1/completions", large).status;
  }
  EXPECT_EQ(status, 200);
}

TEST_F(GuardedServer, IdleAndSlowConnectionsMakeRoomAndRunningOnesStay) {
  ASSERT_GT(raise_open_file_limit(), 1000);
  // The limit on files leaves it 224 connections.
  const Server& server =
      start("max_target_length=500000 per_device_batch_size=2", {}, "prlimit --nofile=512 WEFT ");
  const tcp::Socket running = server.start(
      "/v1/completions", {{"prompt", "a"}, {"max_tokens", 400000}, {"ignore_eos", true}});
  server.await_metric("weft_requests_running", 1);
  const std::array starts = {"", "GET /health HTTP/1.1\r\nHo",
                             "POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"};
  std::vector<tcp::Socket> idle;
  for (int i = 0; i < 600; ++i) idle.push_back(server.send_raw(starts[i % 3]));
  EXPECT_EQ(send("POST", {}).status, 200);
  EXPECT_EQ(server.get("/health").status, 200);
  EXPECT_TRUE(is_closed(idle.front()));
  EXPECT_FALSE(is_closed(running));
}

TEST_F(GuardedServer, AClientThatTricklesRunsOutOfTime) {
  const Server& server = start("--client-timeout 1");
  const std::array sockets = {
      server.send_raw(""), server.send_raw("GET /health HTTP/1.1\r\nName: "),
      server.send_raw("POST /v1/completions HTTP/1.1\r\nContent-Length: 9999\r\n\r\n")};
  const std::byte letter{'a'};
  for (int i = 0; i < 600 && !std::ranges::all_of(sockets, is_closed); ++i) {
    for (const int trickling : {1, 2}) sockets[trickling].send_some(std::span(&letter, 1));
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  EXPECT_TRUE(std::ranges::all_of(sockets, is_closed));
  EXPECT_EQ(server.get("/health").status, 200);
}

}  // namespace
}  // namespace weft::testing
