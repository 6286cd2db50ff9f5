#pragma once

#include <optional>

#include "weft/backend/backend.h"
#include "weft/backend/xla/compile_options.h"
#include "weft/backend/xla/dump.h"
#include "weft/backend/xla/lower.h"
#include "weft/backend/xla/program_file.h"

namespace weft {

// A train step that was compiled ahead of time.
struct Precompiled {
  std::string path;
  xla::ProgramFile file;
  Strings changes;  // To keys that shape the program, since then.
};

struct XlaOptions {
  std::vector<int64_t> slice_mesh;  // The sizes of the mesh's axes within a slice.
  int64_t slices = 1;
  int64_t memory_limit = 0;  // In bytes, for each device. 0 means all that it has.
  std::string precision = "DEFAULT";
  xla::CompilerFlags flags;
  std::string cache_directory;  // Empty for no cache.
  std::optional<xla::Dump> dump;
  std::optional<Precompiled> train_step;
  Processes* processes = &Processes::alone();
};

// Every process calls it. It takes as many of the client's devices as the mesh has.
std::unique_ptr<Backend> make_xla_backend(std::shared_ptr<xla::Client> client,
                                          XlaOptions options = {});

// What such a back end compiled, to be saved.
xla::ProgramFile program_file(const Executable& executable);

}  // namespace weft
