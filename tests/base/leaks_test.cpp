// What a command must not let slip: a secret, or a failure to write its results.
#include <csignal>

#include "support/text_run.h"
#include "weft/base/secrets.h"

namespace weft::testing {
namespace {

using Secrets = TextRun;

TEST_F(Secrets, AreMaskedInAnyText) {
  EXPECT_EQ(without_secrets("at https://me:p@ss@hub.example/a@b, and socks5://token@proxy:1"),
            "at https://<hidden>@hub.example/a@b, and socks5://<hidden>@proxy:1");
  for (const char* plain : {"hf://gpt2@main", "https://hub.example/a@b", "http://a me@example.org",
                            "https://<hidden>@hub.example", "://"})
    EXPECT_EQ(without_secrets(plain), plain);
  note_variable("https_proxy", "me:odd/ pass@proxy:3128");
  EXPECT_EQ(without_secrets("by me:odd/ pass@proxy:3128"), "by <hidden>@proxy:3128");
}

TEST_F(Secrets, LeaveTheProcessList) {
  train("model", "steps=1");
  Weft server(
      "serve --port 0 --api-key open-sesame HF_Access_Token=hf_hunter2 load_parameters_path=" +
      dir_.path("model"));
  server.await("requests at once");
  std::string listed;
  for (const std::string& process : list_directory("/proc")) {
    std::string line;
    error_of(
        [&] { line = parse_integer(process) ? contents_of("/proc/" + process + "/cmdline") : ""; });
    if (line.find(dir_.path("model")) != std::string::npos) listed += line;
  }
  EXPECT_THAT(listed, mentions("--api-key", "HF_Access_Token=***"));
  EXPECT_THAT(listed, Not(::testing::AnyOf(HasSubstr("sesame"), HasSubstr("hunter2"))));
}

TEST_F(Secrets, AreRefusedWhereALauncherWouldShowThem) {
  const Outcome outcome =
      run_weft(command("run", "hf_access_token=hf_hunter2"), {}, "", {"OMPI_COMM_WORLD_SIZE=2"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, mentions("launcher's command line", "export HF_TOKEN"));
}

TEST_F(Secrets, StayOutOfErrors) {
  const Outcome usage = run_weft("plugins list hf_access_token=hf_hunter2");
  EXPECT_EQ(usage.status, 2);
  EXPECT_THAT(usage.err, HasSubstr("hf_access_token=<hidden>"));
  for (const char* password : {"hunter2", "hunter2/@x"}) {
    const Outcome outcome = run_weft("decode load_parameters_path=hf://org/model", {}, "",
                                     {fmt::format("HF_ENDPOINT=http://me:{}@127.0.0.1:1", password),
                                      "HF_HUB_OFFLINE=1", "HF_HOME=" + dir_.path("home")});
    EXPECT_THAT(outcome.err, HasSubstr("http://<hidden>@127.0.0.1:1"));
    EXPECT_THAT(outcome.err, Not(HasSubstr("hunter2")));
  }
}

class LostOutput : public TextRun {
 protected:
  // The command's status and log, with its standard output sent as `redirection` says.
  Outcome run(const std::string& line, const std::string& redirection) const {
    return run_program({"bash", "-c",
                        fmt::format("set -o pipefail; {} {} <{} {}", built_path("weft"), line,
                                    dir_.path("train.txt"), redirection)});
  }
};

TEST_F(LostOutput, FailsEveryCommand) {
  train("model", "steps=1");
  const std::string model = " load_parameters_path=" + dir_.path("model");
  const std::string chat = dir_.write("chat.jinja", "{{ messages[-1].content[:3] }}");
  dir_.write("train.txt", "the cat\n");
  for (const std::string& line :
       Strings{"--help", "--version", "completions", "config steps=3", "decode" + model,
               "eval grain_eval_files=" + dir_.path("train.txt") + model,
               "chat chat_template_path=" + chat + model,
               "tokenizer encode tokenizer_path=" + dir_.path("tokenizer.model")}) {
    const Outcome outcome = run(line, ">/dev/full");
    EXPECT_EQ(outcome.status, 1) << line;
    EXPECT_THAT(outcome.out, HasSubstr("error: cannot write to standard output")) << line;
  }
  EXPECT_THAT(run("config steps=3", ">/dev/full").out, HasSubstr("No space left"));
  EXPECT_THAT(run("decode" + model, ">&-").out, HasSubstr("Bad file descriptor"));
}

TEST_F(LostOutput, IsNoErrorWhenTheReaderHasHadEnough) {
  dir_.write("train.txt", sentences(20000));
  const Outcome outcome =
      run("tokenizer encode tokenizer_path=" + dir_.path("tokenizer.model"), "| head -1");
  EXPECT_EQ(outcome.status, 128 + SIGPIPE);
  EXPECT_THAT(outcome.out, Not(HasSubstr("error")));
}

}  // namespace
}  // namespace weft::testing
