#pragma once

#include "weft/tune/choices.h"

// What a file of data is to teach, as the names of its fields tell.
namespace weft::tune {

// Sets the key that reads a file, a glob, a folder or a data set of the Hub.
void choose_source(const std::string& data, Choices& choices);

// Chooses the objective, the columns and the chat template. Throws if the columns are in doubt.
void choose_task(Choices& choices);

// Such as "SFT, to answer ticket with triage".
std::string describe_task(const Config& config);

}  // namespace weft::tune
