import os
import subprocess
import sys
from textwrap import dedent

from kiln_core import CodeScorer, CodeTool

OPEN = {"type": "object", "properties": {}}
SKU = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}


def tool(name, code, schema=OPEN, **fields):
    return CodeTool(
        name=name.replace("_", " "),
        tool_function_name=name,
        tool_description="For a test.",
        parameters_schema=schema,
        code=dedent(code),
        **fields,
    )


def scorer(name, code, **fields):
    return CodeScorer(name=name, code=dedent(code), **fields)


def saved(project, artifact, **files):
    """Save it, and each keyword as a .py file beside it."""
    artifact = project.collection(artifact.kind).save(artifact)
    for name, text in files.items():
        (artifact.folder / f"{name}.py").write_text(dedent(text))
    return artifact


def shop(project, **files):
    """`total` calls `price`, which would fail if it really ran."""
    price = saved(project, tool("price", "def run(sku): raise SystemExit", SKU))
    code = """\
        from kiln import tools

        def run(skus):
            try:
                return {"total": sum(int(tools.price(sku=sku)) for sku in skus)}
            except tools.ToolTimeout:
                return "later"
        """
    return saved(project, tool("total", code, tool_allowlist=[price.tool_id]), **files)


def plain_pytest(cwd, *args, python=sys.executable, path=()):
    """A real pytest command. Only our plugin is loaded, unless `path` has other distributions."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    if path:
        environment["PYTHONPATH"] = os.pathsep.join(map(str, path))
    else:
        environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        args = ("-p", "kiln_nb", *args)
    command = [python, "-P", "-m", "pytest", "-q", "-p", "no:cacheprovider", *map(str, args)]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    return done.stdout + done.stderr
