"""Prints the scalars and texts of each run under a folder, as TensorBoard reads them."""

import json
import sys

from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.context import RequestContext

ALL = 10**6
runs = EventMultiplexer(tensor_size_guidance={"scalars": ALL, "text": ALL})
runs.AddRunsFromDirectory(sys.argv[1]).Reload()
provider = MultiplexerDataProvider(runs, sys.argv[1])
asked = {"ctx": RequestContext(), "experiment_id": "", "downsample": ALL}
found = {}
for run, tags in provider.read_scalars(plugin_name="scalars", **asked).items():
    for tag, points in tags.items():
        found.setdefault(run, {})[tag] = [[point.step, point.value] for point in points]
for run, tags in provider.read_tensors(plugin_name="text", **asked).items():
    for tag, points in tags.items():
        found[run][tag] = points[-1].numpy[0].decode()
print(json.dumps(found))
