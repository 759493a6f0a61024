"""The published schemas, and the JUnit file. In all other tests, Outcome.json checks the schemas too."""

import copy
import json
import warnings

import jsonschema
import junitparser
import pytest

from support.jobs import CARDS
from support.libvirt import domain_xml
from support.outcome import TOP
from support.schemas import FOLDER, kind_of, published, validated

FILES = sorted(path.name for path in FOLDER.glob("*.json"))
HOST = ["--host-file", TOP / "configs/host.json"]


def is_valid(output, kind):
    """Returns whether the output is valid by the published schema, which allows unknown fields. A user checks so."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # RefResolver's successor needs jsonschema 4.18.
        resolver = jsonschema.RefResolver((FOLDER / f"{kind}.json").as_uri(), published(f"{kind}.json"))
        return jsonschema.Draft202012Validator(published(f"{kind}.json"), resolver=resolver).is_valid(output)


def test_the_schemas_are_well_formed_and_listed():
    for file in FILES:
        jsonschema.Draft202012Validator.check_schema(published(file))
        assert f"({file})" in (FOLDER / "README.md").read_text()


def test_each_command_fits_its_schema(box, fleet):
    job = fleet.run("--result", "result.json").ok()
    outcomes = [
        ("run", job),
        ("run", box.gpuvm("run", "--no-such-option")),
        ("quarantine", box.gpuvm("quarantine", "add", CARDS[3], "--reason", "noise")),
        ("list", box.gpuvm("list")),
        ("show", box.gpuvm("show", "81:00", *HOST)),
        ("topology", box.gpuvm("topology", "--host-file", TOP / "tests/unit/plan/golden/hgx.json")),
        ("dump-host", box.gpuvm("dump-host", *HOST)),
        ("doctor", box.gpuvm("doctor", *HOST)),
        ("doctor", box.gpuvm("guard", "release", input=domain_xml())),
        ("change", box.gpuvm("attach", "base", CARDS[0], "--dry-run")),
        ("change", box.gpuvm("detach", "base")),
        ("change", box.gpuvm("bind", "81:00", *HOST)),
        ("change", box.gpuvm("unbind", CARDS[0], "--dry-run")),
        ("change", box.gpuvm("recover")),
        ("render", box.gpuvm("render", "-", "81:00", *HOST, input=domain_xml())),
        ("verify", box.gpuvm("verify", "--ssh", "127.0.0.1", *fleet.login[2:], "--level", "quick")),
        ("check-list", box.gpuvm("verify", "--list-checks")),
        ("prepare", box.gpuvm("prepare", "busy", "--gpu", CARDS[0], "--dry-run")),
        ("complete", box.gpuvm("complete", "--", "att")),
        ("error", box.gpuvm("show", "ff:00")),
        ("error", box.gpuvm("bind", "82:00", *HOST)),
    ]
    for kind, outcome in outcomes:
        assert kind_of(outcome.json) == kind and is_valid(outcome.json, kind), outcome
    assert validated((fleet.work / "result.json").read_text()) == job.json
    assert {f"{kind}.json" for kind, _ in outcomes} == set(FILES) - {"common.json"}


def test_a_wrong_output_fails(box):
    correct = box.gpuvm("show", "81:00", *HOST).json

    def damaged_output(damage):
        output = copy.deepcopy(correct)
        damage(output["gpus"][0])
        with pytest.raises(AssertionError, match="does not fit schemas/show.json"):
            validated(json.dumps(output))
        return output

    assert not is_valid(damaged_output(lambda gpu: gpu.pop("vendor_id")), "show")
    assert not is_valid(damaged_output(lambda gpu: gpu.update(address="81:00.0")), "show")
    assert not is_valid(damaged_output(lambda gpu: gpu.update(pinned=None)), "show")
    assert not is_valid(damaged_output(lambda gpu: gpu["link"].update(width="16")), "show")
    # The published schemas allow unknown fields, since later releases add some. gpuvm's own tests refuse them.
    assert is_valid(damaged_output(lambda gpu: gpu.update(colour="green")), "show")
    assert is_valid(damaged_output(lambda gpu: gpu["devices"][0]["usage"]["holders"][0].update(user="root")), "show")


def test_a_junit_parser_reads_a_pass_a_failure_and_a_skip(box):
    outcome = box.verify("--level", "quick", "--require", "gpus=2", "--junit", box.folder / "junit.xml")
    [suite] = junitparser.JUnitXml.fromfile(str(box.folder / "junit.xml"))
    statuses = {(): "pass", (junitparser.Failure,): "fail", (junitparser.Skipped,): "skip"}
    read = [statuses[tuple(map(type, case.result))] for case in suite]
    assert read == [check["status"] for check in outcome.json["checks"]]
    assert set(read) == {"pass", "fail", "skip"}
    assert (suite.tests, suite.failures, suite.skipped, suite.errors) == (len(read), 1, read.count("skip"), 0)
    [failure] = [result for case in suite for result in case.result if isinstance(result, junitparser.Failure)]
    assert (failure.type, failure.message) == ("requirement-unmet", "--require gpus=2 is not met")
