"""A BigQuery that checks every request against the service's discovery document.

It never removes a repeated row, which the real one promises only to try. Under /control/bigquery,
`reset?columns=N` empties it, leaving a table of the first N columns if N is given;
`script?faults=A,B` names what the next inserts meet; and `state` gives what it holds.
"""

import json
import re
import threading
from datetime import datetime
from importlib.resources import files

DISCOVERY = json.loads(
    files("googleapiclient").joinpath("discovery_cache/documents/bigquery.v2.json").read_text()
)
METHODS = [
    method for part in DISCOVERY["resources"].values() for method in part["methods"].values()
]
DATASET = ("my-project", "benchmarks")
JSON_TYPES = {"string": str, "boolean": bool, "integer": int, "number": (int, float)}
COLUMN_TYPES = {
    "STRING": str,
    "BOOL": bool,
    "INT64": int,
    "FLOAT64": (int, float),
    "TIMESTAMP": str,
}
# From the service's table of error messages.
STATUSES = {
    "accessDenied": 403,
    "backendError": 503,
    "conditionNotMet": 412,
    "duplicate": 409,
    "internalError": 500,
    "invalid": 400,
    "notFound": 404,
    "quotaExceeded": 403,
    "rateLimitExceeded": 403,
    "required": 401,
}


class Refusal(Exception):
    pass


def check(value, schema, where):
    schema = DISCOVERY["schemas"][schema["$ref"]] if "$ref" in schema else schema
    if schema["type"] == "object":
        assert isinstance(value, dict), where
        for name, own in value.items():
            known = schema.get("properties", {}).get(name) or schema.get("additionalProperties")
            assert known, f"{where}.{name} is unknown"
            check(own, known, f"{where}.{name}")
    elif schema["type"] == "array":
        assert isinstance(value, list), where
        for own in value:
            check(own, schema["items"], where)
    elif schema["type"] != "any":
        assert isinstance(value, JSON_TYPES[schema["type"]]), where
        assert value in schema.get("enum", [value]), where


def find_method(verb, path):
    for method in METHODS:
        pattern = re.sub(r"\{\+?(\w+)\}", r"(?P<\1>[^/]+)", method["path"])
        found = re.fullmatch(DISCOVERY["basePath"] + pattern, path)
        if found and method["httpMethod"] == verb:
            return method, found.groupdict()
    raise AssertionError(f"there is no method {verb} {path}")


def row_errors(row, fields):
    by_name = {field["name"]: field for field in fields}
    for name in row.keys() - by_name.keys():
        yield {"reason": "invalid", "location": name, "message": f"no such field: {name}."}
    for name, field in by_name.items():
        if name not in row:
            assert field.get("mode") != "REQUIRED", f"{name} is missing"
        elif not isinstance(row[name], COLUMN_TYPES[field["type"]]):
            yield {"reason": "invalid", "location": name, "message": "Cannot convert value."}
        elif field["type"] == "TIMESTAMP":
            datetime.fromisoformat(row[name])


class BigQuery:
    def __init__(self):
        self.lock = threading.Lock()
        self.reset()

    def reset(self):
        self.fields, self.version = None, 0
        self.rows, self.faults, self.violations = [], [], []

    def control(self, order, query):
        if order == "reset":
            fields = self.fields
            self.reset()
            if "columns" in query:
                self.fields = [*fields[: int(query["columns"])], {"name": "own", "type": "STRING"}]
        if order == "script":
            self.faults = list(filter(None, query.get("faults", "").split(",")))
        state = {"rows": self.rows, "fields": self.fields, "violations": self.violations}
        return 200, {}, json.dumps({**state, "faults": self.faults}).encode()

    def answer(self, verb, path, query, headers, body):
        try:
            method, names = find_method(verb, path)
            assert query.keys() <= method["parameters"].keys() | DISCOVERY["parameters"].keys()
            assert bool(body) == ("request" in method), "a body is missing or unwanted"
            request = json.loads(body or "{}")
            if body:
                assert headers["Content-Type"] == "application/json"
                check(request, method["request"], method["id"])
            if headers["Authorization"] != "Bearer granted":
                raise Refusal("required")
            if (names["projectId"], names.get("datasetId", DATASET[1])) != DATASET:
                raise Refusal("notFound")
            assert names.get("tableId", "run_summary") == "run_summary"
            with self.lock:
                reply = getattr(self, method["id"].replace(".", "_").lower())(request, headers)
            check(reply, method["response"], "the mock's reply")
            return 200, {}, json.dumps(reply).encode()
        except Refusal as refusal:
            reason = str(refusal)
        except (AssertionError, AttributeError, KeyError, ValueError) as violation:
            self.violations.append(f"{verb} {path}: {violation!r}")
            reason = "invalid"
        error = {"code": STATUSES[reason], "message": reason, "errors": [{"reason": reason}]}
        return STATUSES[reason], {}, json.dumps({"error": error}).encode()

    def bigquery_tables_get(self, request, headers):
        if self.fields is None:
            raise Refusal("notFound")
        return {"etag": str(self.version), "schema": {"fields": self.fields}}

    def bigquery_tables_insert(self, request, headers):
        if self.fields is not None:
            raise Refusal("duplicate")
        named = dict(zip(("projectId", "datasetId"), DATASET, strict=True), tableId="run_summary")
        assert request["tableReference"] == named
        self.fields = request["schema"]["fields"]
        return self.bigquery_tables_get(request, headers)

    def bigquery_tables_patch(self, request, headers):
        if headers["If-Match"] != str(self.version):
            raise Refusal("conditionNotMet")
        fields = request["schema"]["fields"]
        assert fields[: len(self.fields)] == self.fields, "columns may only be added"
        assert all(field["mode"] != "REQUIRED" for field in fields[len(self.fields) :])
        self.fields, self.version = fields, self.version + 1
        return self.bigquery_tables_get(request, headers)

    def bigquery_tabledata_insertall(self, request, headers):
        """A fault is a reason, alone or as `row:` or `late:`, which keeps the row all the same."""
        self.bigquery_tables_get(request, headers)
        (row,) = request["rows"]
        assert row["insertId"] == row["json"]["run_id"]
        kind, _, reason = (self.faults.pop(0) if self.faults else "").rpartition(":")
        errors = list(row_errors(row["json"], self.fields))
        if not errors and (not reason or kind == "late"):
            self.rows.append(row["json"])
        if kind == "row":
            errors.append({"reason": reason, "location": "", "message": "injected"})
        elif reason:
            raise Refusal(reason)
        return {"insertErrors": [{"index": 0, "errors": errors}]} if errors else {}

    def bigquery_jobs_query(self, request, headers):
        table = f"`{'.'.join(DATASET)}.run_summary`"
        assert request["query"] == f"SELECT run_id FROM {table} WHERE run_id = @run_id LIMIT 1"
        assert request["useLegacySql"] is False
        (parameter,) = request["queryParameters"]
        wanted = parameter["parameterValue"]["value"]
        rows = [{"f": [{"v": wanted}]} for row in self.rows if row["run_id"] == wanted]
        return {
            "jobComplete": True,
            "totalRows": str(len(rows)),
            **({"rows": rows} if rows else {}),
        }
