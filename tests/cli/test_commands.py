"""The commands, run as a user runs them: in a subprocess."""

import json
import subprocess

import pytest

from slugline.local.servers import find_free_ports
from slugline.terminal import format_result
from slugline_schemas.messages import Result
from tests.support.deployment import SLUGLINE_COMMAND, run_cli
from tests.support.news import make_headlines, write_tsv


def parse_json_lines(process):
    return [json.loads(line) for line in process.stdout.splitlines()]


def test_train_then_evaluate_then_classify(tmp_path, backbone, ngram_model):
    test_rows = make_headlines(200, seed=1)
    train_file = write_tsv(tmp_path / "train.tsv", make_headlines(600))
    test_file = write_tsv(tmp_path / "test.tsv", test_rows)
    model = tmp_path / "model"
    options = ["--backbone", backbone, "--set", "layers=2", "--set", "learning_rate=2e-3"]
    assert "dev rows: accuracy" in run_cli("train", train_file, "--out", model, *options).stdout

    evaluate_arguments = ("evaluate", model, test_file, "--against", ngram_model)
    (report,) = parse_json_lines(run_cli(*evaluate_arguments, "--json"))
    assert report["rows"] == 200
    assert min(report["accuracy"], report["macro_f1"], report["top3_accuracy"]) > 0.95
    assert report["difference"]["low"] < 0 < report["difference"]["high"]
    output = run_cli(*evaluate_arguments).stdout
    table = [line.split() for line in output.splitlines()]
    assert table[0] == ["version", report["version"], report["against"]["version"]]
    assert ["rows", "200", "200"] in table
    assert "95% interval" in output

    process = run_cli("classify", "--model", model, test_file)
    results = [Result(**fields) for fields in parse_json_lines(process)]
    assert [result.title for result in results] == [row.text for row in test_rows]
    correct_count = sum(
        result.label == row.labels[0] for result, row in zip(results, test_rows, strict=True)
    )
    assert correct_count / 200 == report["accuracy"]


def test_import_needs_no_dev_file(tmp_path, transformer_model):
    model = tmp_path / "model"
    process = run_cli("import", transformer_model / "transformer", "--out", model)
    assert "uncalibrated" in process.stdout
    (result,) = parse_json_lines(run_cli("classify", "--model", model, stdin="足球比赛冠军今日"))
    assert result["label"] == "sports"


def test_classify_answers_a_pipe_line_by_line(ngram_model):
    command = [*SLUGLINE_COMMAND, "classify", "--model", ngram_model]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for text, expected_label in (("足球比赛", "sports"), ("银行利率", "finance")):
            process.stdin.write(f"{text}\n".encode())
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["label"] == expected_label
    assert process.returncode == 0


def test_classify_outputs_the_valid_lines_and_fails_for_an_invalid_one(ngram_model):
    text = '{"id": 1, "title": "足球"}\n{"title": \n\n{"id": "b", "title": "银行"}\n'
    process = run_cli("classify", "--model", ngram_model, stdin=text, expect_success=False)
    assert [result["id"] for result in parse_json_lines(process)] == ["1", "b"]
    assert "line 2" in process.stderr.splitlines()[-1]
    assert run_cli("classify", "--model", ngram_model, stdin="").stdout == ""


def test_feed_then_tail_then_evaluate_a_stored_version(deployment, ngram_model, tmp_path):
    version = deployment.promote_checkpoint(ngram_model).version
    deployment.start_service("worker")
    path = write_tsv(tmp_path / "news.tsv", make_headlines(50, seed=1))
    assert "Sent 50 " in deployment.run_cli("feed", path, "--rate", 200).stdout
    results = parse_json_lines(deployment.run_cli("tail", "--label", "科技", "--limit", 10))
    assert [result["label"] for result in results] == ["科技"] * 10
    assert len(deployment.read_values(deployment.output_topic, 50)) == 50
    (report,) = parse_json_lines(deployment.run_cli("evaluate", version, path, "--json"))
    assert report["version"] == version


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "missing.csv", "--out", "out"], "missing.csv"),
        (["classify", "--model", "nowhere"], "neither a directory nor a version"),
        (["classify", "--model", "."], "not a checkpoint"),
        (["publish", "."], "not a checkpoint"),
        (["status"], "SLUGLINE_REDIS__URL"),
        (["trainer"], "SLUGLINE_REDIS__URL"),
        (["create-topics"], "SLUGLINE_KAFKA__BOOTSTRAP_SERVERS"),
        (["worker", "--device", "tpu"], "worker.device"),
    ],
)
def test_an_error_is_one_line_that_names_the_cause(tmp_path, arguments, cause):
    (unused_port,) = find_free_ports(1)
    env = {
        "SLUGLINE_REDIS__URL": f"redis://:hunter2@127.0.0.1:{unused_port}",
        "SLUGLINE_KAFKA__BOOTSTRAP_SERVERS": f"127.0.0.1:{unused_port}",
        "SLUGLINE_STORE__URL": str(tmp_path / "store"),
    }
    process = run_cli(*arguments, env=env, cwd=tmp_path, expect_success=False)
    (error_line,) = process.stderr.splitlines()
    assert cause in error_line
    assert "hunter2" not in error_line
    assert process.stdout == ""


def test_control_characters_in_a_displayed_result_are_escaped():
    fields = {"label": "a", "confidence": 1, "uncertain": False, "alternatives": []}
    assert "\\x1b[2J [bold]x" in format_result(fields | {"title": "\x1b[2J\n[bold]x"})


def test_nested_records_are_read_by_a_json_path_or_by_the_worker_settings(ngram_model):
    record = '{"uri": "urn:1", "headlines": [{"value": "足球比赛"}]}\n'
    arguments = ("classify", "--model", ngram_model)
    process = run_cli(*arguments, "--text-column", "headlines.0.value", stdin=record)
    assert [result["label"] for result in parse_json_lines(process)] == ["sports"]

    env = {"SLUGLINE_WORKER__TEXT_FIELD": "headlines.0.value", "SLUGLINE_WORKER__ID_FIELD": "uri"}
    process = run_cli(*arguments, stdin=record + '{"title": "银行利率"}', env=env)
    assert [(result["id"], result["label"]) for result in parse_json_lines(process)] == [
        ("urn:1", "sports"),
        (None, "finance"),
    ]


def test_evaluate_warns_about_labels_that_the_model_lacks(two_label_model, tmp_path):
    path = write_tsv(tmp_path / "test.tsv", make_headlines(10))
    assert "lacks 3 of the file's labels" in run_cli("evaluate", two_label_model, path).stderr
