#pragma once

namespace weft {

// All that the binary does. It logs any error, and gives the exit status.
int run_command_line(int argc, char** argv);

}  // namespace weft
