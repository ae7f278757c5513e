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

VERIFIER = artifact_parser("%%kiln_verifier", uses=False)
VERIFIER.add_argument("--world", metavar="NAME", help="its world, unless there is only one")
VERIFIER.add_argument(
    "--task", metavar="TEXT", help="what the agent is asked (default: the function's docstring)"
)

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

        self.define("world", draft_world, args, cell, seed=self._seed(args.seed))
        vars(self.session.shell.user_ns[args.name])["seed_flag"] = args.seed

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

        It takes initial_db_path, final_db_path and final_answer, and returns
        {"result": "complete"} if the task was done. NAME(episode, final_answer) gives its verdict,
        and `await NAME.rollout(model)` sets its task to an agent.
        """
        from kiln_core.worlds import draft_verifier

        world = self._world(args)
        if args.save and world not in self.session.require_project().worlds:
            raise UsageError(f"A verifier is saved in its world. Add --save to {world}'s cell.")
        self.define("verifier", draft_verifier, args, cell, world=world, task=args.task)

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
