#pragma once

#include "weft/config/config.h"

// The values of custom_mesh_and_rule. configs/meshes.tsv gives each one's axes, and for each role
// the axes that split it: `none`, or `usual` for what the default rules say.
namespace weft {

// Replaces mesh_axes, data_sharding and logical_axis_rules, if a mesh is named.
void apply_named_mesh(Config& config);

// For evaluation's Sharding: with the rules of custom_mesh_and_rule_for_eval, if it names a mesh.
Config with_evaluation_rules(Config config);

// The mesh axes over which tokens are sent to their experts.
Strings expert_axes(const Config& config);

}  // namespace weft
