"""A made-up folder of tasks, and models for it."""

from kiln_core.worlds import ScriptedModel
from tests.core.llm.model_server import completion
from tests.core.worlds.samples import HAS_DUNE, task_row, write_folder, write_lines

HEADER = "def verify_task_completion(initial_db_path, final_db_path, final_answer):\n    "
ALWAYS = HEADER + "return {'result': 'complete'}"
BROKEN = HEADER + "return {}['result']"
NEVER = HEADER + "return {'result': 'others'}"
ADD_DUNE = ("add_book", {"title": "Dune"})


def folder_of(path, *verifiers):
    write_folder(path)
    rows = [task_row(index, code) for index, code in enumerate(verifiers or [HAS_DUNE])]
    write_lines(path / "gen_verifier.pure_code.jsonl", *rows)
    return path


def capable():
    return ScriptedModel([("lend", {"book_id": 9, "member": "Bo"}), ADD_DUNE, "Added."])


def lazy():
    return ScriptedModel(["I would rather not."])


def adds_dune(request):
    """A ModelServer's answer: one call, and then the last word."""
    if request.body["messages"][-1]["role"] == "tool":
        return "Added."
    reply = completion(None, "tool_calls")
    function = {"name": "add_book", "arguments": '{"title": "Dune"}'}
    call = {"id": "call_1", "type": "function", "function": function}
    reply["choices"][0]["message"]["tool_calls"] = [call]
    return reply
