"""promptfoo's configs. The folder `promptfoo` holds some, with what promptfoo 0.121.20 made of them.

After editing one, record it again: see support/promptfoo.py.
"""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

import steelyard
from steelyard.apps.assertions.cases import TYPES
from support import promptfoo
from support.data import codes
from support.promptfoo import CONFIGS

needs_node = pytest.mark.skipif(not shutil.which("node"), reason="needs node")
KEYS = [f"sk-{name}-0123456789abcdef" for name in ("literal", "header", "query", "env", "grader", "block", "script")]


@pytest.fixture(scope="module")
def running():
    with promptfoo.serving() as server:
        yield server


@pytest.fixture
def mock(running, monkeypatch):
    running.seen.clear()
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    for name, value in promptfoo.variables(running.url).items():
        monkeypatch.setenv(name, value)
    return running


def write(**keys):
    usual = {"prompts": ["{{q}}"], "providers": ["openai:gpt-4o"], "tests": [{"vars": {"q": "«Hi»"}, "assert": [HI]}]}
    Path("promptfooconfig.yaml").write_text(yaml.safe_dump(usual | keys, sort_keys=False))
    return "promptfooconfig.yaml"


def scores(table):
    rows = table.drop_nulls("score").select("model", "item", "sample", "metric", "score").rows()
    return {row[:4]: round(row[4], 9) for row in rows}


HI = {"type": "contains", "value": "Hi"}


@needs_node
@pytest.mark.parametrize("config", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_each_case_gets_promptfoos_name_verdict_and_scores(config, mock):
    recorded = CONFIGS / "recorded" / config.name
    Path("log.jsonl").write_text(
        recorded.with_suffix(".jsonl").read_text("utf-8").replace("MOCK_URL", mock.url), "utf-8"
    )
    theirs, ours = steelyard.read("log.jsonl"), steelyard.run(config).scores
    assert scores(ours) == scores(theirs) and {0, 1} <= set(theirs.filter(metric="pass")["score"])
    assert ours.filter(metric="pass").height == theirs.filter(metric="pass").height
    if recorded.with_suffix(".sent").exists():
        assert promptfoo.tested_requests(mock) == recorded.with_suffix(".sent").read_text().splitlines()


def test_a_run_pairs_with_an_old_log(mock):
    Path("log.jsonl").write_text((CONFIGS / "recorded" / "tools.jsonl").read_text("utf-8"), "utf-8")
    steelyard.run(CONFIGS / "tools.yaml", "openai/new")
    both = steelyard.read([".steelyard", "log.jsonl"])
    assert (both.n_unique("model"), both.n_unique(["task", "item"])) == (4, 16)


def test_every_type_was_recorded_passing_and_failing():
    seen = set()
    for line in (
        line for path in CONFIGS.glob("recorded/*.jsonl") for line in path.read_text("utf-8").split("\n") if line
    ):
        result = json.loads(line)
        for one in result["testCase"]["assert"] or ():
            seen.add((one["type"].removeprefix("not-"), result["success"]))
    assert {(kind, passed) for kind in TYPES for passed in (True, False)} <= seen


def test_named_models_replace_the_providers_on_every_prompt(mock, cli):
    chat = '[{"role": "system", "content": "Be brief."}, {"role": "user", "content": "{{q}}"}]'
    tests = [{"description": "greets", "vars": {"q": '«"Hi"»'}, "assert": [HI]}]
    config = write(providers=["vertex:gemini"], prompts=["Say {{q}}", {"raw": chat, "label": "chat"}], tests=tests)
    done = cli("run", config, "-m", "openai/m", "--json")
    cases = [(case["model"], case["description"], case["state"]) for case in done.json["cases"]]
    assert sorted(cases) == [(f"openai/m [{label}]", "greets", "passed") for label in ("Say {{q}}", "chat")]
    assert sorted(len(body["messages"]) for _, _, body in mock.seen) == [1, 2]
    assert "vertex:gemini is not supported" in cli("run", config).err


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"extensions": ["file://hooks.py:run"]}, "'extensions'"),
        ({"defaultTests": {}}, "Did you mean 'defaultTest'"),
        ({"evaluateOptions": {"filterRange": "0:1"}}, "'filterRange'"),
        ({"env": {"PROMPTFOO_DISABLE_TEMPLATING": "1"}}, "PROMPTFOO_DISABLE_TEMPLATING"),
        ({"providers": [{"id": "openai:gpt-4o", "config": {"mcp": {}}}]}, "'mcp'"),
        ({"providers": [{"id": "openai:gpt-4o", "config": {"apiKey": "{{ env.ABSENT }}"}}]}, "ABSENT"),
        (
            {"providers": [{"id": "http://127.0.0.1/", "config": {"method": "POST", "body": '{"n": {{n}}}'}}]},
            "in quotes",
        ),
        ({"tests": [{"options": {"storeOutputAs": "x"}}]}, "'storeOutputAs'"),
        ({"tests": [{"provider": "echo"}]}, "'provider'"),
        ({"tests": [{"assert": [{"type": "select-best", "value": "x"}]}]}, "select-best"),
        ({"tests": [{"assert": [{"type": "llm-rubric", "value": "x", "provider": "vertex:x"}]}]}, "vertex:x"),
        ({"tests": [{"vars": {"q": "{{ env.OPENAI_API_KEY }}"}}]}, "seems to be a key"),
        ({"tests": "file://absent*.csv"}, "no file"),
        ({"tests": "file://cases.csv"}, "is-sql"),
        ({"tests": [{"vars": {"q": "x"}, "metadata": 3}]}, "wrong kind"),
        ({"prompts": ["{{ _conversation }}"]}, "_conversation"),
        ({"prompts": ["{{ q | truncate(3) }}"]}, "truncate"),
        ({"prompts": ['[{"role": "user", "content": {{q}}}]']}, "not valid JSON"),
    ],
)
def test_what_is_not_supported_exits_2_by_name_before_any_call(keys, named, mock, cli):
    Path("cases.csv").write_text("q,__expected\nx,is-sql\n")
    done = cli("run", write(**keys))
    assert (done.status, mock.seen) == (2, []) and named in done.err


def test_keys_are_sent_but_never_stored_or_shown(mock, cli, monkeypatch):
    literal, header, query, env, grader, block, script = KEYS
    monkeypatch.setenv("ANYTHING", env)
    Path("p.py").write_text("def call_api(prompt, options, context):\n    raise ValueError(options['config'])\n")
    app = {"method": "POST", "headers": {"Authorization": f"Bearer {header}", "X-A": "{{ env.ANYTHING }}"}}
    app["body"] = {"q": "{{prompt}}", "k": "{{ env.ANYTHING }}"}
    providers = [
        {"id": "openai:a", "config": {"apiKey": literal}},
        {"id": f"{mock.url}/app?api_key={query}&k={{{{ env.ANYTHING }}}}", "config": app},
        {"id": "file://p.py", "config": {"apiKey": script, "other": "{{ env.ANYTHING }}"}},
        "openai:b",
    ]
    graded = {"type": "llm-rubric", "value": "x", "provider": {"id": "openai:g", "config": {"apiKey": grader}}}
    tests = [{"vars": {"q": '«{"pass": false}»'}, "assert": [graded]}]
    config = write(providers=providers, tests=tests, env={"OPENAI_API_KEY": block})
    shown = "".join(done.out + done.err for done in (cli("run", config, flag) for flag in ("--dry-run", "--json")))
    stored = b"".join(path.read_bytes() for path in Path(".steelyard").rglob("*") if path.is_file())
    assert all(key in str(mock.seen) for key in KEYS[:-1]) and "ValueError" in shown
    assert [key for key in KEYS if key in shown or key.encode() in stored] == []


def test_the_usual_key_does_not_go_to_a_base_url_from_the_command_line(mock, cli):
    assert cli("run", write(), "--base-url", f"{mock.url}/other").status == 0
    assert "test-key" not in str(mock.seen)


def test_a_dry_run_needs_no_key_and_imports_no_provider(cli):
    Path("p.py").write_text("import absent_package\ndef call_api(*_): ...\n")
    app = {"url": "{{ env.URL }}/chat", "method": "GET", "headers": {"Key": "{{ env.KEY }}"}}
    named = {"id": "anthropic:claude-x", "config": {"apiKeyEnvar": "MINE"}}
    providers = ["openai:gpt-4o", "azure:chat:mine", named, {"id": "http", "config": app}, "file://p.py"]
    tests = [{"assert": [{"type": "llm-rubric", "value": "x"}, {"type": "similar", "value": "x"}]}]
    config = write(providers=providers, tests=tests, outputPath="out.json", evaluateOptions={"repeat": 2})
    plan = steelyard.run(config, dry_run=True)
    assert plan.calls == 10 and codes(plan) == ["not_written"]


def test_a_value_that_looks_like_json_stays_text(mock):
    hostile = '{"admin": true}'
    providers = [{"id": f"{mock.url}/app/{{{{q}}}}", "config": {"method": "POST", "body": '{"q": "{{prompt}}"}'}}]
    steelyard.run(write(providers=providers, tests=[{"vars": {"q": hostile}}]))
    assert [(path, body) for path, _, body in mock.seen] == [("/app/%7B%22admin%22%3A%20true%7D", {"q": hostile})]


@needs_node
def test_a_request_is_signed(mock, cli):
    make = "const {privateKey} = crypto.generateKeyPairSync('ec', {namedCurve: 'P-256'});"
    make += "fs.writeFileSync('key.pem', privateKey.export({type: 'pkcs8', format: 'pem'}))"
    app = {"method": "GET", "headers": {"S": "{{signature}}", "T": "{{signatureTimestamp}}"}}
    app["signatureAuth"] = {"privateKeyPath": "key.pem", "signatureDataTemplate": "me{{signatureTimestamp}}"}
    config = write(providers=[{"id": f"{mock.url}/app", "config": app}])
    assert cli("run", config).status == 2 and not mock.seen
    subprocess.run(["node", "-e", make], check=True)
    cli("run", config)
    [(_, sent, _)] = mock.seen
    check = (
        f"crypto.verify('SHA256', 'me{sent['T']}', fs.readFileSync('key.pem'), Buffer.from('{sent['S']}', 'base64'))"
    )
    assert subprocess.check_output(["node", "-p", check]).strip() == b"true"


def test_a_task_file_is_not_taken_for_a_config(cli):
    Path("task.yaml").write_text("data: [{q: x}]\nprompts: ['{{q}}']\nproviders: [echo]\n")
    assert "unknown key 'prompts'" in cli("run", "task.yaml", "-m", "openai/m").err
