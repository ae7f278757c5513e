"""Scorers live in an eval, which lives in a task."""

from collections.abc import Mapping
from itertools import count
from pathlib import Path

from kiln_core.store.collection import Collection, Destination
from kiln_core.store.disk import Writer, encode
from kiln_core.store.errors import Ambiguous, Conflict, InvalidArtifact, Problem
from kiln_core.store.eval_runs import save_eval_runs
from kiln_core.store.kiln_tasks import Eval, KilnTask, KilnTasks, new_eval, new_task
from kiln_core.store.kinds import CodeScorer
from kiln_core.store.lookup import OpenProject, Place, Version
from kiln_core.store.names import NOTES_FILE, checked_name, folder_name, is_same_name, score_key
from kiln_core.store.reading import read_json
from kiln_core.store.score_types import not_in_kiln
from kiln_sandbox.remedies import Remedy

DEFAULT_TASK = "Notebook"


class Scorers(Collection[CodeScorer]):
    def __init__(self, project: OpenProject, tasks: KilnTasks) -> None:
        super().__init__(project, CodeScorer)
        self._tasks = tasks

    def place(self, scorer: CodeScorer) -> CodeScorer:
        """Return the scorer with the scores of the eval that it would be saved in, writing nothing.

        Scores that were given stay as they are.
        """
        if scorer.scores_were_given:
            return scorer
        _, eval = self._home(scorer)
        return scorer.changed(scores=eval.scores) if eval else scorer

    def save_runs(self, scorer: CodeScorer, scores: Mapping[str, Mapping[str, float]]) -> int:
        """Store scores, by task run id, as a saved scorer's eval runs. Return how many are new.

        As in Kiln, a run that this version has already scored is skipped.
        """
        return save_eval_runs(scorer, scores)

    def _places(self, within: str | None = None) -> list[Place]:
        return [
            Place(self._index(f"{eval.folder}/configs"), (task.name, eval.name), eval.folder)
            for task, eval in self._tasks.eval_entries()
        ]

    def _unreadable(self) -> list[Problem]:
        return [*self._tasks.problems, *super()._unreadable()]

    def _home(self, scorer: CodeScorer) -> tuple[KilnTask | None, Eval | None]:
        """Return the task and the eval that a scorer belongs in, where they exist."""
        all_tasks = list(self._tasks)
        task = self._tasks.get(scorer.task) if scorer.task else None
        tasks = ([task] if task else []) if scorer.task else all_tasks
        homes = [(task, eval) for task in tasks for eval in task.evals]
        if scorer.eval:
            fitting = [home for home in homes if home[1].is_called(scorer.eval)]
            if len(fitting) > 1:  # Kiln lets evals share a name.
                fitting = self._holding(scorer, fitting) or fitting
        else:
            fitting = self._holding(scorer, homes)
            fitting = fitting or [home for home in homes if home[1].is_called(scorer.name)]
        if len(fitting) > 1:
            choices = ", ".join(f"{t.name}/{e.name} (id {e.id})" for t, e in fitting)
            raise Ambiguous(
                f"{scorer.key} could belong to several evals: {choices}. Choose with --task and "
                "--eval (task=, eval=), which take a name or an id."
            )
        if fitting:
            return fitting[0]
        if not scorer.task:
            task = all_tasks[0] if len(all_tasks) == 1 else self._tasks.get(DEFAULT_TASK)
        return task, None

    def _holding(
        self, scorer: CodeScorer, homes: list[tuple[KilnTask, Eval]]
    ) -> list[tuple[KilnTask, Eval]]:
        versions = self._keyed(scorer.key)
        groups = {v.place.group for v in [v for v in versions if not v.archived] or versions}
        return [home for home in homes if str(home[1].folder) in groups]

    def _destination(self, draft: CodeScorer, replace: bool) -> tuple[CodeScorer, Destination]:
        task, eval = self._home(draft)
        if eval is None and not draft.eval:
            for version in self._find(draft.key):
                self._load(version)  # Its eval does not load: say so, rather than make a second.
        draft = self._stamped(self.place(draft))
        family = [v for v in self._keyed(draft.key) if eval and v.place.group == str(eval.folder)]
        if eval and _has_scores_of(draft, eval):
            assert eval.folder
            return draft, Destination(eval.folder / "configs", family)
        eval_name = draft.eval or draft.name
        if task and eval:
            if not (replace and family):
                raise _scores_differ(draft, eval, bool(family))
            names = (f"{draft.name[:110].rstrip(' _')} {number}" for number in count(2))
            eval_name = next(n for n in names if not any(e.is_called(n) for e in task.evals))
        parents: dict[Path, bytes] = {}
        if task is None or task.folder is None:
            made = new_task(_named("task", draft.task or DEFAULT_TASK))
            folder = self.project.folder / "tasks" / folder_name(made["id"], made["name"])
            parents[folder / "task.kiln"] = encode(made)
        else:
            folder = task.folder
        made = new_eval(_named("eval", eval_name), draft.scores, draft.id)
        folder = folder / "evals" / folder_name(made["id"], made["name"])
        parents[folder / "eval.kiln"] = encode(made)
        if not_in_kiln(draft.scores):
            parents[folder / NOTES_FILE] = encode({"scores": draft.scores})
        return draft, Destination(folder / "configs", family, parents)

    def _hand_over(self, writer: Writer, old: Version, new: Version) -> None:
        if old.place.group == new.place.group:
            self._replace_default(writer, old, new.id)

    def _before_delete(self, writer: Writer, version: Version) -> None:
        current = [v for v in self._family(version) if not v.archived and v.path != version.path]
        self._replace_default(writer, version, current[0].id if current else None)

    def _replace_default(self, writer: Writer, old: Version, id: str | None) -> None:
        eval_file = Path(old.place.group, "eval.kiln")
        if read_json(eval_file).get("current_config_id") == old.id:
            writer.patch(eval_file, {"current_config_id": id})


def _named(field: str, name: str) -> str:
    try:
        return checked_name(name)
    except ValueError as error:
        raise InvalidArtifact(f"{field}: {error}.", field) from None


def _has_scores_of(scorer: CodeScorer, eval: Eval) -> bool:
    """Return whether the scorer gives the eval's own scores, by their names or by their keys."""
    names = {score_key(name): name for name in eval.scores}
    return eval.score_keys == scorer.score_keys and all(
        is_same_name(name, names[key]) or key in (name, names[key])
        for name, key in zip(scorer.scores, scorer.score_keys, strict=True)
    )


def _scores_differ(scorer: CodeScorer, eval: Eval, saved_before: bool) -> Conflict:
    both: tuple[Mapping[str, str], ...] = eval.score_keys, scorer.score_keys
    if eval.score_keys == scorer.score_keys:
        both = eval.scores, scorer.scores
    theirs, ours = (",".join(f"{key}:{type}" for key, type in each.items()) for each in both)
    move = " or move it to a new eval with --replace (replace=True)," if saved_before else ""
    advice = f"Use its scores,{move} or name another eval with --eval (eval=)."
    return Conflict(
        f"The eval {eval.name!r} has the scores {theirs}, and {scorer.key} has {ours}. An eval's "
        f"scores never change, since its stored results depend on them.",
        remedy=Remedy("replace", advice, eval.name if saved_before else ""),
    )
