#pragma once

#include <span>

#include "weft/io/embedded.h"
#include "weft/serve/http_server.h"

namespace weft {

// The files of page/. The build generates the definition.
std::span<const EmbeddedFile> page_files();

// The page for chatting, as one document. It is the same for every server, and so holds no secret.
const Outgoing& chat_page();

}  // namespace weft
