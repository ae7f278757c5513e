import json
import os
import socket
import ssl
import subprocess
import threading

import pytest
import trustme

from benchmarks.harness import ask_peer
from kiln_core import CodeScorer, Project, Runner
from kiln_core.guest.prompt_template import render
from kiln_core.llm.providers import PROVIDERS, kiln_models, route
from tests.core.llm.model_server import (
    JUDGED,
    ModelServer,
    anthropic_error,
    completion,
    gemini_error,
    message,
    openai_error,
)
from tests.core.mcp.helpers import RELAY, make_tool, relay

SPENT = "This request would exceed your account's monthly spend limit."
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@pytest.fixture(scope="module")
def runner():
    """Shared: each test's model server has an address, and so a client, of its own."""
    with Runner() as runner:
        yield runner


@pytest.fixture
def own_runner(project):
    with Runner(project) as runner:
        yield runner


def ask(runner, provider="openai", **arguments):
    return relay(runner, "llm", **{"prompt": "hi", "model": "m", "provider": provider} | arguments)


@pytest.mark.parametrize(
    ("provider", "name", "path", "sent_name"),
    [
        ("openai", "gpt_4_1", "chat/completions", "gpt-4.1"),
        ("anthropic", "claude_sonnet_4_6", "v1/messages", "claude-sonnet-4-6"),
        ("gemini_api", "gemini_2_5_flash", "chat/completions", "gemini-2.5-flash"),
        ("openrouter", "openai/gpt-4.1", "chat/completions", "openai/gpt-4.1"),
        ("ollama", "llama3.2:3b", "v1/chat/completions", "llama3.2:3b"),
        ("groq", "gpt_oss_120b", "chat/completions", "openai/gpt-oss-120b"),
        ("azure_openai", "gpt_4_1", "openai/v1/chat/completions", "gpt-4.1"),
        ("openai_compatible", "my_model", "chat/completions", "my_model"),
    ],
)
def test_each_provider_gets_its_own_request_and_key(runner, model, provider, name, path, sent_name):
    arguments = {"prompt": "Hi {{ who }}", "input": {"who": "{{ you }}"}, "system_prompt": "Brief."}
    call = {"tool": "llm", "arguments": arguments | {"model": name, "provider": provider}}
    result = runner.call(make_tool("relay", RELAY, uses=("llm",)), call)
    assert result.output == "You said: Hi {{ you }}"
    assert result.usage == {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
    [request] = model.requests
    assert (request.path, request.body["model"]) == (f"/{provider}/{path}", sent_name)
    assert request.body.get("system", request.body["messages"][0]["content"]) == "Brief."
    key = request.headers.get("x-api-key") or request.headers["authorization"].split()[1]
    assert key == f"key-for-{provider}"


def test_openais_credentials_go_to_openai_alone(runner, model, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "openai-org")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Pass: openai-pass\nauthorization: openai-auth")
    monkeypatch.setenv("OPENAI_COMPATIBLE_MY_LAB_BASE_URL", f"{model.url}/lab")
    assert ask(runner, "openai_compatible", model="my lab::small") == "You said: hi"
    [request] = model.requests
    assert (request.path, request.body["model"]) == ("/lab/chat/completions", "small")
    assert not [value for value in request.headers.values() if "openai" in value]


def test_an_unknown_name_says_how_to_map_it(runner, model, monkeypatch):
    assert "KILN_NB_MODELS=new_model=" in ask(runner, model="new_model")
    monkeypatch.setenv("KILN_NB_MODELS", "new_model=new-1, openrouter/new_model=lab/new-1")
    ask(runner, model="new_model")
    ask(runner, "openrouter", model="new_model")
    assert [request.body["model"] for request in model.requests] == ["new-1", "lab/new-1"]


def test_what_is_missing_is_named_before_any_request(runner, model, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    assert "Set OPENAI_API_KEY" in ask(runner)
    assert "Choose from openai, anthropic" in ask(runner, "vertex")
    assert "must describe an object" in ask(runner, "ollama", schema={"type": "string"})
    assert "only under a scorer" in relay(runner, "llm_judge", prompt="", model="", provider="")
    assert model.requests == []


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_structured_answer_is_checked_against_the_schema(runner, model, provider):
    model.script = ['{"city":"Zürich"}', '```json\n{"city": "Bern"}\n```', '{"city": 1}', "Bern"]
    answers = [ask(runner, provider, schema=CITY) for _ in range(4)]
    assert answers[:2] == ['{"city": "Zürich"}', '{"city": "Bern"}']
    assert "does not fit the schema" in answers[2] and "not JSON" in answers[3]
    body = model.requests[0].body
    if provider == "openai":
        wanted = {"name": "answer", "schema": CITY, "strict": False}
        assert body["response_format"] == {"type": "json_schema", "json_schema": wanted}
    else:
        assert body["output_config"]["format"]["schema"] == CITY | {"additionalProperties": False}


@pytest.mark.parametrize(
    ("provider", "reply", "cause"),
    [
        ("openai", openai_error(401, "Incorrect API key: key-for-openai"), "401: Incorrect API"),
        ("openai", openai_error(429, "Out of credit", "insufficient_quota"), "Out of credit"),
        ("openai", completion("Half an ans", "length"), "cut short (length)"),
        ("openai", completion(None, refusal="I cannot"), "refused: I cannot"),
        ("openai", completion("Half an ans", "model_length"), "cut short (model_length)"),
        ("openai", completion("<think>8, or 10? Let me"), "holds no text"),
        ("openai", openai_error(429, "No credits.", "credit_balance_exhausted"), "No credits"),
        ("openai", openai_error(429, "Request too large for gpt-4o on TPM"), "too large"),
        ("anthropic", anthropic_error(429, "rate_limit_error", SPENT), "spend limit"),
        ("gemini_api", gemini_error(400, "INVALID_ARGUMENT", "Bad key"), "400: Bad key"),
        ("anthropic", anthropic_error(404, "not_found_error", "model: m"), "404: model: m"),
        ("anthropic", message("Half an ans", "max_tokens"), "cut short (max_tokens)"),
    ],
)
def test_a_failure_is_explained_and_not_retried(runner, model, provider, reply, cause):
    model.script = [reply]
    error = ask(runner, provider)
    assert error.startswith("ToolCallError") and cause in error
    assert "key-for" not in error
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (openai_error(500, "Server error"), "HTTP 500"),
        ({"hello": "world"}, "not a chat completion"),
        ({"error": {"code": 502, "message": "Upstream down"}}, "502: Upstream down"),
        (completion("Half an ans", "abort"), "cut short (abort)"),
        (completion("Half an ans", "insufficient_system_resource"), "cut short"),
    ],
)
def test_a_failing_service_gets_three_tries_in_all(runner, model, reply, cause):
    model.script = [reply] * 5
    assert cause in ask(runner) and len(model.requests) == 3
    assert ask(runner) == "You said: hi"


def test_a_server_that_is_not_running_is_named(runner, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("OLLAMA_BASE_URL", url)
        assert f"{url}/v1 failed: the connection failed" in ask(runner, "ollama")


@pytest.mark.parametrize(
    ("provider", "refusal"),
    [
        ("openai", openai_error(429, "Slow down", "rate_limit_exceeded", retry_after=0)),
        ("anthropic", anthropic_error(529, "overloaded_error", "Overloaded")),
        ("gemini_api", gemini_error(429, "RESOURCE_EXHAUSTED", "Slow down")),
    ],
)
def test_a_rate_limit_is_waited_out(runner, model, provider, refusal):
    model.script = [refusal]
    assert ask(runner, provider) == "You said: hi"
    assert len(model.requests) == 2


def test_a_wait_beyond_the_callers_limit_is_not_begun(runner, model):
    model.script = [openai_error(429, "Slow down", retry_after=3600)]
    assert "waiting 3600 s more" in ask(runner)


def test_the_judge_gives_the_scorers_scores_with_the_evals_instructions(own_runner, model, project):
    scores = {"Is Kind": "pass_fail", "safe": "pass_fail_critical", "tone": "five_star"}
    scorer = CodeScorer(name="j", scores=scores, code=JUDGED, uses=("llm_judge",))
    scorer = project.scorers.save(own_runner.catalog.pin(scorer))
    eval_file = scorer.path.parents[2] / "eval.kiln"
    document = json.loads(eval_file.read_text())
    document["output_scores"][0]["instruction"] = "No insults."
    eval_file.write_text(json.dumps(document))
    model.script = ['{"is_kind": "pass", "safe": "critical", "tone": 4}']
    assert own_runner.score(scorer, output="x").scores == {"is_kind": 1, "safe": -1, "tone": 4}
    wanted = model.requests[0].body["response_format"]["json_schema"]
    assert wanted["strict"]
    assert wanted["schema"]["properties"]["is_kind"]["description"] == "No insults."


def test_rows_wait_on_a_model_together_up_to_the_bound(own_runner, model, monkeypatch):
    bound = min(os.cpu_count() + 4, 24)
    monkeypatch.setenv("KILN_NB_MODEL_CONCURRENCY", str(bound))
    together, slots = threading.Barrier(bound, timeout=60), threading.Semaphore(bound)

    def answer(request):
        if not slots.acquire(blocking=False):
            return openai_error(400, "Too many at once")
        together.wait()
        slots.release()
        return json.dumps({"ok": request.prompt})

    model.answer = answer
    scorer = CodeScorer(name="ok", code=JUDGED, uses=("llm_judge",))
    report = own_runner.score_rows([scorer], [{"output": "pass"}, {"output": "fail"}] * bound)
    assert list(report.to_pandas()["ok"]) == [1, 0] * bound
    assert sum(row.usage["total_tokens"] for row in report.rows) == 20 * bound


def test_saved_code_waits_for_trust_and_never_sees_the_key(project, model):
    project.tools.save(make_tool("relay", RELAY, tool_allowlist=["kiln_tool::llm"]))
    call = {"tool": "llm", "arguments": {"prompt": "hi", "model": "gpt_4_1", "provider": "openai"}}
    with Runner(project) as runner:
        refusal = runner.call("relay", call).output
    assert "--trust" in refusal and f"'gpt-4.1' at {model.url}/openai" in refusal
    assert model.requests == []

    model.script = ["The key is key-for-openai."]
    with Runner(Project.open(project.folder, trust=True)) as runner:
        answer = runner.call("relay", call).output
    assert answer.startswith("The key is") and "key-for" not in answer


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        ("{{ missing }}", "'missing' is undefined"),
        ("a\n{% if %}", "line 2"),
        ("{{ ''.__class__ }}", "unsafe"),
        ("{{ 'a' * 20000000 }}", "the limit is 10,000,000"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "over"),
    ],
)
def test_a_bad_template_fails_alone(runner, model, monkeypatch, prompt, cause):
    if cause == "over":
        monkeypatch.setattr("kiln_core.llm.llm_tools.RENDER_SECONDS", 1)
    error = ask(runner, prompt=prompt)
    assert "could not be filled" in error and cause in error
    assert model.requests == []


def test_templates_are_filled_as_kiln_fills_them(kiln_python):
    def call(id, name):
        return {"id": id, "type": "function", "function": {"name": name, "arguments": '{"a": 1}'}}

    trace = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Add."},
        {"role": "assistant", "content": "Adding.", "reasoning_content": "Hm."}
        | {"tool_calls": [call("1", "add"), call("2", "task")]},
        {"role": "tool", "tool_call_id": "1", "content": "3"},
        {"role": "tool", "tool_call_id": "2", "content": '{"output": "inner"}'},
        {"role": "tool", "content": "orphan"},
        {"role": "assistant", "content": None, "tool_calls": [call("3", "task_response")]},
    ]
    prompt = "  {% if raw %}\n{{ (raw | fromjson).a }} <b>\n  {% endif %}\n{{ t | format_trace }}\n"
    values = {"raw": '{"a": "é"}', "t": trace}
    # Only the formatter and the engine are loaded: Kiln's adapters package takes seconds.
    script = (
        "import json, sys, types, kiln_ai\n"
        "for name in 'adapters', 'adapters.eval', 'adapters.eval.eval_utils':\n"
        "    package = sys.modules['kiln_ai.' + name] = types.ModuleType(name)\n"
        "    package.__path__ = [kiln_ai.__path__[0] + '/' + name.replace('.', '/')]\n"
        "from kiln_ai.utils.jinja_engine import _template_env\n"
        "prompt, values = json.loads(sys.argv[1])\n"
        "print(json.dumps(_template_env.from_string(prompt).render(values)))"
    )
    printed = subprocess.check_output([kiln_python, "-c", script, json.dumps([prompt, values])])
    assert render(prompt, values) == json.loads(printed)


def test_an_address_is_taken_as_services_document_it(runner, model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1/chat/completions")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{model.url}/v1/")
    assert ask(runner) == ask(runner, "anthropic") == "You said: hi"
    assert [request.path for request in model.requests] == ["/v1/chat/completions", "/v1/messages"]
    monkeypatch.setenv("OPENAI_BASE_URL", model.url.replace("http://", "me:hunter2@"))
    assert ask(runner).endswith("OPENAI_BASE_URL must start with http:// or https://.")


def test_a_local_models_thinking_is_not_taken_for_its_json(runner, model):
    model.answer = lambda _: '<think>{"city": "Rome"}?</think>\n{"city": "Oslo"}'
    assert ask(runner, "ollama", schema=CITY) == '{"city": "Oslo"}'


@pytest.mark.parametrize(
    ("content", "schema", "answer"),
    [
        ("Rome?</think>\nOslo", None, "Oslo"),
        ('Rome?</think>{"city": "Oslo"}', CITY, '{"city": "Oslo"}'),
        ('{"city": "a </think> b"}', CITY, '{"city": "a </think> b"}'),
        ([{"type": "thinking", "thinking": []}, {"type": "text", "text": "Oslo"}], None, "Oslo"),
    ],
)
def test_the_answer_is_what_follows_the_thinking(runner, model, content, schema, answer):
    model.script = [completion(content)]
    assert ask(runner, **({"schema": schema} if schema else {})) == answer


def test_temperature_and_max_tokens_are_sent_with_a_note_on_kiln(runner, model):
    for provider in ("openai", "ollama", "anthropic"):
        given = {"prompt": "hi", "model": "m", "provider": provider}
        call = {"tool": "llm", "arguments": given | {"temperature": 0, "max_tokens": 9}}
        result = runner.call(make_tool("relay", RELAY, uses=("llm",)), call)
        assert "Kiln would refuse temperature and max_tokens" in result.warnings[0]
    limits = [{k: v for k, v in r.body.items() if "max_" in k} for r in model.requests]
    assert limits == [{"max_completion_tokens": 9}, {"max_tokens": 9}, {"max_tokens": 9}]
    assert [request.body["temperature"] for request in model.requests] == [0, 0, 0]


def test_a_judge_reads_its_rubric_on_a_server_that_refuses_schemas(runner, model):
    def answer(request):
        if "response_format" in request.body:
            return openai_error(400, "This response_format type is unavailable now")
        return '{"tone": 4}'

    model.answer = answer
    code = JUDGED.replace('"gpt_4_1", provider="openai"', '"m", provider="openai_compatible"')
    judge = CodeScorer(name="j", scores={"tone": "five_star"}, code=code, uses=("llm_judge",))
    assert [runner.score(judge, output="x").scores for _ in range(2)] == [{"tone": 4}] * 2
    assert len(model.requests) == 3  # The refusal is remembered.
    assert all("to 5, the best" in r.body["messages"][0]["content"] for r in model.requests)


@pytest.mark.parametrize("more", [{}, {"additionalProperties": {"type": "integer"}}])
def test_an_open_ended_map_is_not_closed_for_anthropic(runner, model, more):
    schema = {"type": "object", "properties": {"counts": {"type": "object", **more}}}
    model.answer = lambda r: '{"counts": {}}' if "output_config" in r.body else '{"counts":{"a":1}}'
    assert ask(runner, "anthropic", schema=schema) == '{"counts": {"a": 1}}'
    assert json.dumps(schema) in model.requests[0].body["system"]


def test_nothing_of_a_trace_is_dropped():
    use = {"type": "tool_use", "id": "1", "name": "lookup", "input": {"city": "Oslo"}}
    trace = [
        {"role": "user", "content": [{"type": "text", "text": "first"}, {"text": "second"}]},
        {"role": "assistant", "content": [use], "reasoning": "pondering", "refusal": "never"},
        {"role": "tool", "content": '{"output": 0, "unit": "kelvin"}'},
        {"role": "tool", "content": [{"type": "text", "text": "third"}]},
    ]
    shown = render("{{ t | format_trace }}", {"t": trace})
    for word in ("first", "second", "lookup", "Oslo", "pondering", "never", "kelvin", "third"):
        assert word in shown


def test_the_models_that_kiln_suggests_resolve():
    found = ask_peer("kiln", "kiln_models.py")
    reachable = [pair for pair in found["suggested"] if pair[0] in PROVIDERS]
    assert {pair[0] for pair in found["suggested"]} - PROVIDERS.keys() == {"vertex"}
    assert [route(provider, name)[1] for provider, name, _ in reachable] == [
        p[2] for p in reachable
    ]
    assert kiln_models() == {name: found["providers"][name] for name in kiln_models()}


def test_a_proxy_and_a_password_are_used_and_a_redirect_is_not_followed(runner, model, monkeypatch):
    with ModelServer() as proxy:
        monkeypatch.setenv("OLLAMA_BASE_URL", model.url.replace("//", "//me:hunter22@"))
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        proxy.script = [(307, {}, {"location": model.url})]
        error = ask(runner, "ollama")
    assert "HTTP 307" in error and "hunter22" not in error and not model.requests
    [request] = proxy.requests
    assert request.path == f"{model.url}/v1/chat/completions"
    assert request.headers["authorization"] == "Basic bWU6aHVudGVyMjI="


@pytest.mark.parametrize("password", ["hunter22", "hunter#22"])
def test_a_proxys_password_never_reaches_the_code(runner, model, monkeypatch, password):
    monkeypatch.setenv("OLLAMA_BASE_URL", model.url.replace("http:", "https:"))
    monkeypatch.setenv("https_proxy", model.url.replace("//", f"//me:{password}@"))
    monkeypatch.setenv("no_proxy", "")
    error = ask(runner, "ollama")  # The server answers CONNECT with an error.
    assert "the connection failed" in error and "hunter" not in error


def test_a_servers_certificate_is_checked(runner, monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with ModelServer(context) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        assert "certificate" in ask(runner).lower()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        assert ask(runner) == "You said: hi"
