import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiln_core.mcp.client_settings import entries_in
from kiln_core.mcp.definitions import BadServer, define, entry_from

TOKEN = "a1b2c3d4e5f6g7h8i9j0k1l2"
SETTINGS = {"mcpServers": {"café": {"command": "x"}, "off": {"command": "y", "disabled": True}}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_settings_load_as_windows_editors_save_them(encoding):
    text = json.dumps(SETTINGS, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    assert entries_in(text.encode(encoding)) == {"café": {"command": "x"}}


@pytest.mark.parametrize(
    "form",
    [
        '// Mine.\n{"servers": { /* "b": {} */ ENTRY, // Last.\n},}',
        '{"editor.fontSize": 12, "mcp": {"servers": {ENTRY}}}',
        '{"context_servers": {ENTRY}}',
        '"mcpServers": {ENTRY}',
        "{ENTRY}",
        '```json\n{"mcpServers": {ENTRY}}\n```',
        "ENTRY,\n",
    ],
)
def test_settings_load_as_editors_keep_them_and_people_paste_them(form):
    entry = {"url": 'http://a.invalid/*b*/",}'}
    assert entries_in(form.replace("ENTRY", f'"a": {json.dumps(entry)}')) == {"a": entry}


def test_values_are_read_as_they_were_meant():
    env = {"DEBUG": True, "REGION": "$REGION", "PRICE": "$5"}
    args = ["--key=$KEY", "echo $HOME"]
    local = define({"command": "x", "args": args, "env": env, "headers": None})
    assert local.properties["args"] == ["--key=${KEY}", "echo $HOME"]
    assert local.properties["env_vars"] == {"DEBUG": "true", "PRICE": "$5"}
    assert local.secrets == {"REGION": "${REGION}"}
    remote = define({"url": "https://a.invalid", "headers": {"Authorization": "Bearer $TOKEN"}})
    assert remote.secrets == {"Authorization": "Bearer ${TOKEN}"}
    assert define(entry_from("API_KEY=hunter2 server")).secrets == {"API_KEY": "hunter2"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('/* a\nb */ {"mcpServers": {"a": {} "b": {}}}', "not JSON.*line 2 column 30"),
        ('"\\' * 500_000 + "/*" * 500_000, "not JSON"),
        ('{"mcpServers": {"a": {"enabled": false}}}', "disabled"),
        (json.dumps(SETTINGS, ensure_ascii=False).encode("cp1252"), "Unicode encoding"),
        ("[" * 100_000, "not JSON"),
        ("[]", "Expected"),
        (b"\n", "empty"),
        ('{"mcpServers": {}}', "1 to 200"),
    ],
    ids=["comma", "unclosed", "off", "cp1252", "deep", "list", "blank", "empty"],
)
def test_bad_settings_name_the_cause(settings, cause):
    with pytest.raises(BadServer, match=cause):
        entries_in(settings)


def test_secrets_are_set_apart_from_plain_settings():
    secret = {
        "API_KEY": "short",
        "githubToken": "short",
        "ODD_NAME": f"ghp_{TOKEN}",
        "DATABASE": "postgres://me:hunter2@db/shop",
        "REGION": "${MY_REGION}",
    }
    plain = {"LOG_LEVEL": "debug", "PORT": "8080", "MAX_TOKENS": "100", "AUTHOR": "me"}
    definition = define({"command": "x", "env": secret | plain | {"PORT": 8080}})
    assert definition.properties["env_vars"] == plain
    assert definition.properties["secret_env_var_keys"] == list(secret)
    assert definition.secrets == secret

    remote = define({"url": "https://a.invalid", "headers": {"Authorization": "x", "X-Team": "b"}})
    assert remote.properties["headers"] == {"X-Team": "b"}
    assert remote.properties["secret_header_keys"] == ["Authorization"]


@pytest.mark.parametrize(
    "typed",
    [
        "server --api-key hunter2",
        "server --token=hunter2",
        "docker run -e API_KEY=hunter2 image",
        "mcp-remote --header 'Authorization: Bearer hunter2'",
        "server postgres://me:hunter2@db/shop",
        f"server {TOKEN}",
        "https://a.invalid/mcp?apiKey=hunter2",
        "https://me:hunter2@a.invalid/mcp",
        f"https://a.invalid/s/{TOKEN}/mcp",
    ],
)
def test_a_secret_that_has_no_place_in_the_file_is_refused_unquoted(typed):
    with pytest.raises(BadServer, match=r"\$\{VARIABLE\}") as raised:
        define(entry_from(typed))
    assert "hunter2" not in str(raised.value) and TOKEN not in str(raised.value)


@pytest.mark.parametrize(
    "typed",
    [
        "npx -y @modelcontextprotocol/server-filesystem@2025.8.21 /tmp",
        "docker run -e GITHUB_TOKEN ghcr.io/github/github-mcp-server",
        "server --api-key ${KEY} postgres://me:${PASSWORD}@db/shop",
        "server --no-auth run --key-file missing.pem",
        "uvx --from git+https://a.invalid/b@" + "0a" * 20 + " server",
        "https://a.invalid/mcp?apiKey=${KEY}&team=b",
    ],
)
def test_ordinary_commands_are_kept_as_typed(typed):
    saved = define(entry_from(typed)).properties
    assert (saved.get("server_url") or " ".join([saved["command"], *saved["args"]])) == typed


def test_files_get_their_whole_path_and_words_do_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "server.py").touch()
    (tmp_path / "run").mkdir()
    arguments = define(entry_from("uv run server.py")).properties["args"]
    assert arguments == ["run", str(tmp_path / "server.py")]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({}, "either"),
        ({"command": "x", "args": "a b"}, "args: .*list"),
        ({"type": "sse", "url": "https://a.invalid"}, "SSE"),
        ({"url": "file:///etc"}, "http://"),
        ({"command": "x", "cwd": "/"}, "cwd"),
        ({"command": "x", "env": {"A": "${input:key}"}}, "editor"),
        ({"command": "x", "args": ["${workspaceFolder}/a.py"]}, "editor"),
        ({"url": "https://a.invalid", "headers": {"A\nB": "c"}}, "name of a header"),
    ],
)
def test_a_bad_entry_names_the_cause(entry, cause):
    with pytest.raises(BadServer, match=cause):
        define(entry)


texts = st.text() | st.sampled_from(["http://[", "https://a/${", "~", "a\0.py", "--key"])
values = texts | st.none() | st.lists(texts) | st.dictionaries(texts, texts)


@given(st.dictionaries(st.sampled_from(["command", "args", "env", "url", "headers"]), values))
def test_any_entry_is_defined_or_refused(entry):
    try:
        definition = define(entry)
    except BadServer:
        return
    assert definition.type == ("local_mcp" if entry.get("command") else "remote_mcp")
