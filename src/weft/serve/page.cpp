#include "weft/serve/page.h"

#include <fmt/format.h>
#include <openssl/sha.h>

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/io/digest.h"

namespace weft {
namespace {

// With the line ends that a browser hashes, whatever the checkout has.
std::string page_file(std::string_view name) {
  const std::span<const EmbeddedFile> files = page_files();
  const auto file = std::ranges::find(files, name, &EmbeddedFile::name);
  if (file == files.end()) fail("this build lacks serve/page/{}", name);
  return replace_all(file->text, "\r\n", "\n");
}

std::string hash_source(std::string_view text) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return fmt::format("'sha256-{}'", to_base64(digest));
}

Outgoing assemble_page() {
  const std::string style = page_file("page.css");
  const std::string script =
      page_file("client.js") + page_file("conversation.js") + page_file("controls.js");
  const std::string styled = replace_all(page_file("index.html"), "</style>", style + "</style>");
  // Only this script and this style run, they reach only this server, and no string becomes markup.
  const std::string policy = fmt::format(
      "default-src 'none'; script-src {}; style-src {}; connect-src 'self'; img-src data:; "
      "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
      "require-trusted-types-for 'script'; trusted-types 'none'",
      hash_source(script), hash_source(style));
  return {.content_type = "text/html; charset=utf-8",
          .body = replace_all(styled, "</script>", script + "</script>"),
          .headers = {{"Content-Security-Policy", policy},
                      {"X-Frame-Options", "DENY"},
                      {"X-Content-Type-Options", "nosniff"},
                      {"Cross-Origin-Opener-Policy", "same-origin"},
                      {"Cache-Control", "no-cache"}}};
}

}  // namespace

const Outgoing& chat_page() {
  static const Outgoing kPage = assemble_page();
  return kPage;
}

}  // namespace weft
