import pytest

LEAK = "%%kiln_tool leak --env NB_TOKEN\nimport os\ndef run(): return os.environ['NB_TOKEN']"


@pytest.fixture
def kernel(kernel):
    kernel.run("import os, sys, ipywidgets; os.environ['NB_TOKEN'] = 'sk-' + 'hush' * 15")
    kernel.run(LEAK)
    kernel.run("key = leak()")
    return kernel


@pytest.mark.parametrize(
    "code",
    [
        "display({'text/plain': key}, raw=True)",
        "display({'application/json': {key: [key]}}, raw=True, metadata={'note': key})",
        "display('', display_id=True).update({'text/markdown': key}, raw=True)",
        "for letter in key: print(letter, end='', flush=True)",
        "import pandas; pandas.DataFrame({'output': [key]})",
        "ipywidgets.Dropdown(options=[key])",
        "ipywidgets.Output().append_stdout(key)",
        "raise ExceptionGroup('several', [KeyError(key)])",
        "%%kiln_test leak\nimport tool\ndef test_it(): assert tool.run() == 'x'",
    ],
)
def test_a_secret_reaches_no_message(kernel, code):
    sent = str(kernel.run(code, check=False).messages)
    assert "hush" not in sent and "***NB_TOKEN***" in sent


def test_text_that_only_starts_like_a_secret_is_printed_in_its_cell(kernel):
    assert kernel.run("print('task-', end='')").stdout == "task-"


def test_code_for_a_new_cell_is_left_as_it_is(kernel):
    cell = kernel.run("get_ipython().set_next_input(f'expected = {key!r}')")
    assert cell.new_cell == f"expected = 'sk-{'hush' * 15}'"


def test_editing_a_masked_text_keeps_the_real_value(kernel):
    cell = kernel.run(
        "box = ipywidgets.Textarea(key)\n"
        "box.set_state({'value': box.get_state()['value'] + '!'})\n"
        "box.value == key + '!'"
    )
    assert cell.result == "True" and "hush" not in str(cell.messages)


def test_a_secret_that_is_a_number_reaches_no_json_display(kernel):
    kernel.run("os.environ['NB_TOKEN'] = '48291357'; pin = int(leak())")
    sent = str(kernel.run("display({'application/json': [pin]}, raw=True)").messages)
    assert "48291357" not in sent and "***NB_TOKEN***" in sent
