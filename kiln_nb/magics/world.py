"""%%kiln_world, %%kiln_verifier and %kiln_worlds."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import cell_magic, line_magic, magics_class

from kiln_nb.magics.base import KilnMagics, MagicParser, artifact_parser, parsed_by
from kiln_nb.options import names

WORLD = artifact_parser("%%kiln_world", uses=False)
WORLD.add_argument(
    "--seed",
    metavar="VARIABLE_OR_FILE",
    help="the database that each episode starts from: a variable that holds SQL, "
    "a .sql file or a SQLite file",
)
WORLD.add_argument("--now", metavar="TIME", help="pin its clock, in UTC, as in 2026-02-18T12:00:00")
WORLD.add_argument("--system-prompt", metavar="VARIABLE", help="holds its agents' policy")
WORLD.add_argument(
    "--ends", type=names, action="extend", metavar="A,B", help="the tools that end a conversation"
)

VERIFIER = artifact_parser("%%kiln_verifier", uses=False)
VERIFIER.add_argument("--world", metavar="NAME", help="its world, unless there is only one")
VERIFIER.add_argument(
    "--task", metavar="TEXT", help="what the agent is asked (default: the function's docstring)"
)
VERIFIER.add_argument(
    "--tasks", metavar="VARIABLE", help="holds many tasks, as a list of dicts, in place of --task"
)
VERIFIER.add_argument(
    "--solution", metavar="EPISODE", help="a variable that holds an episode or a list of calls"
)
VERIFIER.add_argument("--answer", metavar="TEXT", help="the solution's final answer")

WORLDS = MagicParser("%kiln_worlds")
WORLDS.add_argument("action", choices=("import", "export"))
WORLDS.add_argument("folder", metavar="FOLDER", help="an AgentWorldModel folder")
WORLDS.add_argument(
    "--only", type=names, action="extend", default=[], metavar="A,B", help="just these worlds"
)


@magics_class
class WorldMagics(KilnMagics):
    @cell_magic
    @parsed_by(WORLD)
    def kiln_world(self, args: Namespace, cell: str) -> None:
        """Make a world from the cell's FastAPI `app`, and bind NAME to it.

        Each endpoint is a tool, named by its operation_id. Every sqlite3 connection and SQLAlchemy
        engine lands on the episode's clone of the seed. NAME.start() gives an episode, and
        NAME.check() runs the world check.
        """
        from kiln_core.worlds import draft_world

        own = {"seed": self._seed(args.seed), "now": args.now, "ends": args.ends}
        own["system_prompt"] = self._variable("--system-prompt", args.system_prompt)
        self.define("world", draft_world, args, cell, **own)
        self._note_flags(args, "seed", "system_prompt")

    def _variable(self, flag: str, name: str | None) -> Any:
        if name is not None and name not in self.session.shell.user_ns:
            raise UsageError(f"{flag}: the notebook has no variable named {name!r:.80}.")
        return name and self.session.shell.user_ns[name]

    def _note_flags(self, args: Namespace, *flags: str) -> None:
        """Keep the names of the variables, with which %kiln_edit can write a draft's cell again."""
        given = {f"--{flag.replace('_', '-')}": getattr(args, flag) for flag in flags}
        self.session.shell.user_ns[args.name].variable_flags = given

    def _seed(self, word: str | None) -> Any:
        if word is None:
            return None
        value = self.session.shell.user_ns.get(word, Path(word))
        is_file_name = isinstance(value, str) and len(value.split()) == 1
        if is_file_name or isinstance(value, Path):
            value = Path(value).expanduser()
            if not value.is_file():
                raise UsageError(f"--seed: there is no variable or file named {str(value)!r}.")
        return value

    @cell_magic
    @parsed_by(VERIFIER)
    def kiln_verifier(self, args: Namespace, cell: str) -> None:
        """Make a verifier from the cell's `verify_task_completion`, and bind NAME to it.

        It takes any of initial_db_path, final_db_path, final_answer, task, trace and
        solution_db_path. It returns {"result": "complete"} if the task was done, or a number from
        0 to 1. NAME(episode, final_answer) gives its verdict, NAME.check() audits its tasks, and
        `await NAME.rollout(model)` sets its task to an agent.
        """
        from kiln_core.worlds import draft_verifier

        world = self._world(args)
        if args.save and world not in self.session.require_project().worlds:
            raise UsageError(f"A verifier is saved in its world. Add --save to {world}'s cell.")
        own = {
            name: self._variable(f"--{name}", getattr(args, name)) for name in ("tasks", "solution")
        }
        own |= {"world": world, "task": args.task, "answer": args.answer}
        self.define("verifier", draft_verifier, args, cell, **own)
        self._note_flags(args, "tasks", "solution")

    def _world(self, args: Namespace) -> str:
        session = self.session
        if args.world:
            return session.find(args.world, "world").key
        known = {key for kind, key in session.defined if kind == "world"}
        known.update(session.project.worlds.keys() if session.project else ())
        if len(known) != 1:
            choices = ", ".join(sorted(known)[:10]) or "none yet (see %%kiln_world)"
            raise UsageError(f"Say which world it verifies, with --world. There are: {choices}.")
        return known.pop()

    @line_magic
    @parsed_by(WORLDS)
    def kiln_worlds(self, args: Namespace) -> Any:
        """Import an AgentWorldModel folder into the open project, or export its worlds as one."""
        from kiln_core.worlds import export_folder, import_folder

        transfer = import_folder if args.action == "import" else export_folder
        done = transfer(self.session.require_project(), args.folder, args.only)
        self.session.bind_saved()
        return done
