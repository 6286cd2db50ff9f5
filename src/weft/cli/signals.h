#pragma once

namespace weft {

// While a StopSignal lives, SIGTERM, Ctrl-C, a hang-up, SIGUSR1, SIGUSR2 and SIGXCPU only ask the
// job to stop, and a second Ctrl-C ends the process at once. At other times they are left alone.
void handle_stop_signals();

// Once a StopSignal has been made, a pipe that has closed fails the write and not the process.
void outlive_closed_pipes();

}  // namespace weft
