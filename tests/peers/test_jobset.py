"""Checks the JobSet launcher's manifests against the schema that the JobSet project publishes."""

import os
from pathlib import Path

import jsonschema
import pytest
import yaml
from driver import ROOT, weft


def strict(schema):
    """Kubernetes drops an unknown field, so a misspelt one would pass unseen."""
    for own in [*schema.get("properties", {}).values(), schema.get("items")]:
        if own:
            strict(own)
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema


def test_manifests_follow_the_schema():
    if "WEFT_JOBSET_CRD" not in os.environ:
        pytest.skip("needs WEFT_JOBSET_CRD, the path of jobset.x-k8s.io_jobsets.yaml")
    definition = yaml.safe_load(Path(os.environ["WEFT_JOBSET_CRD"]).read_text())["spec"]
    schemas = {
        f"{definition['group']}/{version['name']}": strict(version["schema"]["openAPIV3Schema"])
        for version in definition["versions"]
    }
    settings = "{image: weft, queue: q, priority_class: p, service_account: s, env_secret: e}"
    text = weft(
        *("bench", ROOT / "configs/recipes/nightly.yml", "--dry-run", "stages=train"),
        *("launcher=jobset", f"jobset={settings}", "env={LEVEL: 1}"),
        "base_output_directory=gs://bucket/runs",
    )
    manifests = list(yaml.safe_load_all(text))
    assert len({manifest["metadata"]["name"] for manifest in manifests}) == 24
    for manifest in manifests:
        jsonschema.validate(manifest, schemas[manifest["apiVersion"]])
